"""Turns the objects of a build into a corpus."""

import concurrent.futures
import dataclasses
import os
import re
from pathlib import Path

from compiler_opt.corpus import front_end
from compiler_opt.corpus.build import Build, BuildObject
from compiler_opt.corpus.description import Description
from compiler_opt.corpus.embedded import Sections
from compiler_opt.corpus.module_names import module_names
from compiler_opt.corpus.outcome import NoModule, Outcome, Progress, Result
from compiler_opt.corpus.staging import modules_of, staged
from compiler_opt.process.cancellation import CancellationManager

_INDEX_FLAG = "-fthinlto-index="


@dataclasses.dataclass(frozen=True)
class Settings:
    sections: Sections = dataclasses.field(default_factory=Sections)
    cmd_filter: re.Pattern[str] | None = None
    """Keeps only the modules that have a cc1 argument in which this is found."""
    distributed_thinlto: bool = False
    """Whether the objects come from ThinLTO back-end compiles, each with its index."""


def extract(
    build: Build,
    corpus: Path,
    manager: CancellationManager,
    num_workers: int = 1,
    settings: Settings | None = None,
    progress: Progress = lambda done, total: None,
) -> list[Result]:
    """Writes the corpus. Returns the results of `build.objects` in order, then `build.rejected`.

    Raises `UserError` if there is no module at all. Any other exception cancels `manager`.
    """
    chosen = settings or Settings()
    names = module_names([(item.directory, item.path) for item in build.objects])
    with staged(corpus) as staging, concurrent.futures.ThreadPoolExecutor(num_workers) as pool:

        def extract_one(item: BuildObject, name: str) -> Result:
            try:
                outcome, files = _module_files(item, chosen, manager)
            except NoModule as failure:
                return Result(item.subject, failure.outcome, failure.cause)
            for suffix, content in files.items():
                staging.add(name + suffix, content)
            return Result(item.subject, outcome, module=name)

        try:
            jobs = [
                pool.submit(extract_one, *pair) for pair in zip(build.objects, names, strict=True)
            ]
            for done, job in enumerate(concurrent.futures.as_completed(jobs), start=1):
                job.result()
                progress(done, len(jobs))
        except BaseException:
            manager.cancel()
            pool.shutdown(cancel_futures=True)
            raise
        results = [job.result() for job in jobs] + build.rejected
        staging.publish(Description(modules_of(results, build.origin), chosen.distributed_thinlto))
    return results


def _module_files(
    item: BuildObject, settings: Settings, manager: CancellationManager
) -> tuple[Outcome, dict[str, bytes]]:
    """The content of the module's files, by suffix."""
    outcome, (command, bitcode) = _module(item, settings, manager)
    arguments = os.fsdecode(command).split("\0")
    if settings.cmd_filter and not any(map(settings.cmd_filter.search, arguments)):
        raise NoModule(Outcome.FILTERED)
    files = {".cmd": command, ".bc": bitcode}
    if settings.distributed_thinlto:
        files[".thinlto.bc"] = _thinlto_index(arguments, item.directory)
    return outcome, files


def _module(
    item: BuildObject, settings: Settings, manager: CancellationManager
) -> tuple[Outcome, tuple[bytes, bytes]]:
    try:
        if item.overwritten:
            raise NoModule(Outcome.MISSING)
        return Outcome.EMBEDDED, settings.sections.read(item.path, manager)
    except NoModule:
        # The front end cannot give what a ThinLTO back end imported.
        if item.command is None or settings.distributed_thinlto:
            raise
    outcome = Outcome.RECOMPILED_WITHOUT_LTO if item.command.lto else Outcome.RECOMPILED
    return outcome, front_end.recompile(item.command, item.subject, manager)


def _thinlto_index(arguments: list[str], directory: Path) -> bytes:
    paths = [flag.removeprefix(_INDEX_FLAG) for flag in arguments if flag.startswith(_INDEX_FLAG)]
    if not paths:
        raise NoModule(Outcome.NO_INDEX, f"its command has no {_INDEX_FLAG}")
    try:
        return (directory / paths[-1]).read_bytes()
    except OSError as error:
        raise NoModule(Outcome.NO_INDEX, f"{error.filename}: {error.strerror}") from None
