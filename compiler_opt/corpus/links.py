"""Records in a corpus how its build links the modules. `link/discovery/` finds that out."""

import concurrent.futures
from collections.abc import Collection, Sequence
from pathlib import Path

from compiler_opt.clang.toolchain import Toolchain
from compiler_opt.corpus import staging
from compiler_opt.corpus.corpus import Module, load
from compiler_opt.corpus.outcome import ExtractResult
from compiler_opt.corpus.user_build import UserBuild
from compiler_opt.link import link_plan
from compiler_opt.link.discovery.discover import ExtractedBuild, GivenLink, discover
from compiler_opt.process.cancellation import CancellationManager, ProcessFailed


def record(
    build: UserBuild,
    results: Sequence[ExtractResult],
    corpus: Path,
    manager: CancellationManager,
    toolchain: Toolchain,
    given: Sequence[GivenLink] = (),
    targets: Sequence[str] = (),
    num_workers: int = 1,
    make_command: str = "",
    launcher: tuple[str, ...] = (),
) -> list[str]:
    """Writes `links.json` in the corpus, and returns the sentences of `discover`.

    `results` are those of extracting `build` into `corpus`.
    """
    items = {r.module: item for item, r in zip(build.objects, results, strict=False) if r.module}

    def native_object(module: Module) -> bytes | None:
        """The build's own object if that is native code, else a fresh one if it compiles."""
        item = items[module.name]
        if item.path.is_file() and not item.overwritten and not item.uses_lto:
            return item.path.read_bytes()
        try:
            arguments = [*module.arguments(), "-w", "-o", "-"]
            return manager.run([toolchain.clang, *arguments], cwd=manager.scratch)
        except ProcessFailed:
            return None

    def native_objects(names: Collection[str]) -> dict[str, bytes]:
        modules = [module for module in load(corpus, links=False).modules if module.name in names]
        with concurrent.futures.ThreadPoolExecutor(num_workers) as pool:
            made = zip(modules, pool.map(native_object, modules), strict=True)
            return {module.name: content for module, content in made if content}

    extracted = ExtractedBuild(
        build.origin, build.top_folder, build.objects, items, corpus, native_objects
    )
    plan, notes = discover(manager, toolchain, extracted, given, targets, make_command, launcher)
    staging.check_ours(corpus / link_plan.FILE_NAME, link_plan.KEYS)
    plan.write(corpus)
    return notes
