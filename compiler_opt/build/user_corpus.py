"""From the user's build folder to a corpus with the build's own links."""

import dataclasses
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from compiler_opt.build import linker
from compiler_opt.build.compile_options import CompileOptions, find_clang
from compiler_opt.build.progress import Progress
from compiler_opt.clang.build_object import BuildObject
from compiler_opt.corpus import links
from compiler_opt.corpus.corpus import load
from compiler_opt.corpus.extract import ExtractOptions, extract
from compiler_opt.corpus.module_names import module_names
from compiler_opt.corpus.outcome import ExtractOutcome, summarize, tally
from compiler_opt.corpus.user_build import UserBuild, read_build
from compiler_opt.policy.directory import PolicyDirectory
from compiler_opt.process.cancellation import CancellationManager


@dataclasses.dataclass(frozen=True)
class BuildFlags:
    """What the user says of the build: --input, and the flags that choose the link to measure."""

    path: Path
    link_targets: Sequence[str] = ()
    link_commands: Sequence[str] = ()
    standard_link: bool = False
    make_command: str = ""

    def read(self) -> UserBuild:
        return read_build(self.path, targets=self.link_targets)


@dataclasses.dataclass(frozen=True)
class Extracted:
    # The sentences that say which link is the measure.
    notes: Sequence[str]
    # The build's compiles, by the module that each gave.
    objects: Mapping[str, BuildObject]
    # The sources that did not compile, by their objects' names.
    failed: Mapping[str, str]
    # How many modules there was no time for.
    left_out: int
    # What the front ends took together.
    seconds: float


def write(
    given: BuildFlags,
    build: UserBuild,
    corpus: Path,
    compiling: CompileOptions,
    progress: Progress,
    policy: PolicyDirectory | None = None,
    enough: Callable[[int, int], bool] | None = None,
) -> Extracted:
    """The build may have been made with `policy`. `enough` is that of `ExtractOptions`."""
    workers = compiling.workers
    with CancellationManager() as manager:
        manager.follow_job_control()
        progress.stage("Extracting")
        started, options = manager.clock(), ExtractOptions(enough=enough)
        results = extract(build, corpus, manager, workers, options, progress.advance)
        if not all(result.outcome.gave_module for result in results):
            progress.say(f"{tally(results)}\n{summarize(results)}")
        names = module_names([(item.directory, item.path) for item in build.objects])
        rows = list(zip(names, build.objects, results, strict=False))
        extracted = Extracted(
            [],
            {name: item for name, item, result in rows if result.module},
            {
                name: os.path.normpath(item.directory / item.subject)
                for name, item, result in rows
                if result.outcome is ExtractOutcome.COMPILE_FAILED
            },
            sum(result.outcome is ExtractOutcome.NO_TIME for result in results),
            manager.clock() - started,
        )
        modules = load(corpus, links=False)
        toolchain = find_clang(manager, compiling.tools, modules, progress, for_build=True)
        if extracted.left_out:
            return extracted
        if given.standard_link:
            notes = ["Measuring by the standard link, as asked."]
            return dataclasses.replace(extracted, notes=notes)
        folder = given.path if given.path.is_dir() else given.path.parent
        notes = links.record(
            build,
            results,
            corpus,
            manager,
            toolchain,
            [links.GivenLink(command, folder.absolute()) for command in given.link_commands],
            given.link_targets,
            workers,
            given.make_command,
            linker.launcher(policy) if policy and not policy.link.is_empty else (),
        )
    progress.say("\n".join(notes))
    return dataclasses.replace(extracted, notes=notes)
