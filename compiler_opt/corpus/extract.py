"""Turns the objects of a build into a corpus."""

import concurrent.futures
import dataclasses
import os
import re
import threading
import zlib
from collections.abc import Callable
from pathlib import Path

from compiler_opt.clang.build_object import BuildObject
from compiler_opt.corpus import front_end
from compiler_opt.corpus.corpus import INDEX_FLAG, SOURCE_SUFFIX
from compiler_opt.corpus.description import Description
from compiler_opt.corpus.embedded import EmbeddedSections
from compiler_opt.corpus.module_names import module_names
from compiler_opt.corpus.outcome import ExtractOutcome, ExtractResult, NoModule, OnProgress
from compiler_opt.corpus.staging import modules_of, staged
from compiler_opt.corpus.user_build import UserBuild
from compiler_opt.process.cancellation import CancellationManager


@dataclasses.dataclass(frozen=True)
class ExtractOptions:
    sections: EmbeddedSections = dataclasses.field(default_factory=EmbeddedSections)
    cmd_filter: re.Pattern[str] | None = None
    """Keeps only the modules that have a cc1 argument in which this is found."""
    distributed_thinlto: bool = False
    """Whether the objects come from ThinLTO back-end compiles, each with its index."""
    enough: Callable[[int, int], bool] | None = None
    """Takes the number of objects done and their total. True leaves out the rest."""


def extract(
    build: UserBuild,
    corpus: Path,
    manager: CancellationManager,
    num_workers: int = 1,
    settings: ExtractOptions | None = None,
    progress: OnProgress = lambda done, total: None,
) -> list[ExtractResult]:
    """Writes the corpus. Returns the results of `build.objects` in order, then `build.rejected`.

    Raises `UserError` if there is no module at all. Any other exception cancels `manager`.
    """
    chosen = settings or ExtractOptions()
    names = module_names([(item.directory, item.path) for item in build.objects])
    stopped = threading.Event()
    with staged(corpus) as staging, concurrent.futures.ThreadPoolExecutor(num_workers) as pool:

        def extract_one(item: BuildObject, name: str) -> ExtractResult:
            if stopped.is_set():
                return ExtractResult(item.subject, ExtractOutcome.NO_TIME)
            try:
                outcome, files = _module_files(item, chosen, manager)
            except NoModule as failure:
                return ExtractResult(item.subject, failure.outcome, failure.cause)
            staging.add(name, files)
            return ExtractResult(item.subject, outcome, module=name)

        try:
            # The order is scattered, so that stopping early leaves a fair sample.
            pairs = zip(build.objects, names, strict=True)
            order = sorted(pairs, key=lambda pair: zlib.crc32(os.fsencode(pair[1])))
            started = {name: pool.submit(extract_one, item, name) for item, name in order}
            jobs = [started[name] for name in names]
            for done, job in enumerate(concurrent.futures.as_completed(jobs), start=1):
                job.result()
                progress(done, len(jobs))
                if chosen.enough and chosen.enough(done, len(jobs)):
                    stopped.set()
        except BaseException:
            manager.cancel()
            pool.shutdown(cancel_futures=True)
            raise
        results = [job.result() for job in jobs] + build.rejected
        staging.publish(Description(modules_of(results, build.origin), chosen.distributed_thinlto))
        for item, name in zip(build.objects, names, strict=True):
            if not item.uses_lto:
                (corpus / f"{name}.lto.bc").unlink(missing_ok=True)  # From an earlier build.
    return results


def _module_files(
    item: BuildObject, settings: ExtractOptions, manager: CancellationManager
) -> tuple[ExtractOutcome, dict[str, bytes]]:
    """The content of the module's files, by suffix."""
    outcome, files = _module(item, settings, manager)
    arguments = os.fsdecode(files[".cmd"]).split("\0")
    if settings.cmd_filter and not any(map(settings.cmd_filter.search, arguments)):
        raise NoModule(ExtractOutcome.FILTERED)
    if item.command:
        files[SOURCE_SUFFIX] = os.fsencode(os.path.normpath(item.directory / item.subject))
    if settings.distributed_thinlto:
        files[".thinlto.bc"] = _thinlto_index(arguments, item.directory)
    return outcome, files


def _module(
    item: BuildObject, settings: ExtractOptions, manager: CancellationManager
) -> tuple[ExtractOutcome, dict[str, bytes]]:
    try:
        if item.overwritten:
            raise NoModule(ExtractOutcome.MISSING)
        command, bitcode = settings.sections.read(item.path, manager)
        return ExtractOutcome.EMBEDDED, {".cmd": command, ".bc": bitcode}
    except NoModule:
        # The front end cannot give what a ThinLTO back end imported.
        if item.command is None or settings.distributed_thinlto:
            raise
    return ExtractOutcome.RECOMPILED, front_end.recompile(item.command, item.subject, manager)


def _thinlto_index(arguments: list[str], directory: Path) -> bytes:
    paths = [flag.removeprefix(INDEX_FLAG) for flag in arguments if flag.startswith(INDEX_FLAG)]
    if not paths:
        raise NoModule(ExtractOutcome.NO_INDEX, f"its command has no {INDEX_FLAG}")
    try:
        return (directory / paths[-1]).read_bytes()
    except OSError as error:
        raise NoModule(ExtractOutcome.NO_INDEX, f"{error.filename}: {error.strerror}") from None
