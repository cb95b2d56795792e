"""The link that defines "linked size"."""

import dataclasses
from collections.abc import Sequence

from compiler_opt.clang import image, sizes
from compiler_opt.clang.toolchain import Toolchain
from compiler_opt.process.cancellation import CancellationManager

# Links any set of objects, removing what a size-conscious link removes for free: repeated COMDAT
# groups and identical code.
_FLAGS = (
    "-static",
    "--unresolved-symbols=ignore-all",
    "--allow-multiple-definition",
    "--noinhibit-exec",
    "--eh-frame-hdr",
    "--icf=safe",
    "--entry=0",
    "--threads=1",
)


@dataclasses.dataclass(frozen=True)
class Linked:
    size: int
    layout: image.Layout


def link(manager: CancellationManager, toolchain: Toolchain, objects: Sequence[bytes]) -> Linked:
    with manager.scratch_folder() as folder:
        for number, content in enumerate(objects):
            (folder / f"{number}.o").write_bytes(content)
        (folder / "objects").write_text("".join(f"{n}.o\n" for n in range(len(objects))))
        manager.run([toolchain.linker, *_FLAGS, "-o", "image", "@objects"], cwd=folder)
        [size] = sizes.measure(manager, toolchain, [folder / "image"])
        return Linked(size.total, image.read_layout(manager, toolchain, folder / "image"))
