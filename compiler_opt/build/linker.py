"""Links and measures compiled modules, on the calling thread."""

from collections.abc import Sequence

from compiler_opt.build.runner import Compiled
from compiler_opt.clang.toolchain import Toolchain
from compiler_opt.link import link, sizes
from compiler_opt.process.cancellation import CancellationManager


class Linker:
    def __init__(self, manager: CancellationManager, toolchain: Toolchain) -> None:
        self.manager = manager
        self.toolchain = toolchain

    def link(
        self, compiles: Sequence[Compiled], recipes: Sequence[link.LinkSpec] = ()
    ) -> link.Linked:
        objects = {compiled.module.name: compiled.object for compiled in compiles}
        return link.link(self.manager, self.toolchain, objects, recipes)

    def object_sizes(self, compiles: Sequence[Compiled]) -> list[sizes.Size]:
        return sizes.of_objects(self.manager, self.toolchain, [each.object for each in compiles])
