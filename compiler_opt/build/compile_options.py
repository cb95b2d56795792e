"""From the user's choice of compiler and workers to a `Builder` for a corpus."""

import contextlib
import dataclasses
from collections.abc import Iterator
from pathlib import Path

from compiler_opt import extras
from compiler_opt.build.builder import Builder
from compiler_opt.build.executor import Executor
from compiler_opt.build.progress import Progress
from compiler_opt.build.runner import Debugging
from compiler_opt.clang import toolchain
from compiler_opt.clang.toolchain import Toolchain, ToolPaths
from compiler_opt.corpus import clang_version
from compiler_opt.corpus.corpus import Corpus, load
from compiler_opt.corpus.flag_edits import FlagEdits
from compiler_opt.errors import UserError
from compiler_opt.process.cancellation import CancellationManager


@dataclasses.dataclass(frozen=True)
class CompileOptions:
    tools: ToolPaths
    edits: FlagEdits
    workers: int
    # Seconds for one compile.
    timeout: float
    # A Dask scheduler's address. Without one, this machine compiles.
    scheduler: str | None
    debugging: Debugging

    def __post_init__(self) -> None:
        if self.scheduler is not None:
            extras.require("cluster", "--scheduler")


@contextlib.contextmanager
def open_corpus(
    path: Path, options: CompileOptions, progress: Progress
) -> Iterator[tuple[Builder, Corpus]]:
    """Checks the corpus and clang, then starts the workers."""
    corpus = load(path, options.edits)
    for warning in corpus.warnings():
        progress.say(f"warning: {warning}")
    if options.edits.replace:
        for module in corpus.modules:
            module.arguments()  # Raises now, not halfway through, if a flag to replace is absent.
    with CancellationManager() as manager:
        manager.follow_job_control()
        found = find_clang(manager, options.tools, corpus, progress)
        with _executor(manager, found, options, progress) as executor, Builder(executor) as builder:
            yield builder, corpus


def find_clang(
    manager: CancellationManager,
    paths: ToolPaths,
    corpus: Corpus,
    progress: Progress,
    for_build: bool = False,
) -> Toolchain:
    """The user's clang, else the one that made the corpus, else a newer one.

    A newer one is refused `for_build`: a policy tuned with one version promises nothing in another.
    """
    needed = clang_version.major(corpus)
    found = toolchain.discover(manager, paths, needed, clang_version.places(corpus))
    if needed and found.major < needed:
        raise UserError(
            f"{found.clang} is version {found.version}, but the bitcode in {corpus.path} is from "
            f"clang {needed}.\n  Install clang {needed} or newer, and give it as --clang_path."
        )
    if needed and found.major > needed and not paths.clang:
        if for_build:
            remedy = f"Only {found.clang} was found. Give the build's own as --clang_path."
            if needed < toolchain.OLDEST:
                remedy = f"That is too old for a policy. Configure the build with {found.clang}."
            raise UserError(f"the build is compiled by clang {needed}.\n  {remedy}")
        progress.say(
            f"warning: the bitcode in {corpus.path} is from clang {needed}, but {found.clang} "
            "compiles it, so sizes can differ from the build's. --clang_path chooses another."
        )
    return found


def _executor(
    manager: CancellationManager, found: Toolchain, options: CompileOptions, progress: Progress
) -> Executor:
    limits = (options.timeout, options.debugging)
    if options.scheduler is None:
        return Executor(manager, found, options.workers, *limits)
    from compiler_opt.build.cluster import ClusterExecutor

    return ClusterExecutor(manager, found, options.scheduler, *limits, progress.say)
