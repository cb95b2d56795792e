"""Links objects and measures the result, by the standard link or by the user's own."""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from compiler_opt.clang import image, sizes
from compiler_opt.clang.toolchain import Toolchain
from compiler_opt.process.cancellation import CancellationManager

# Links any set of objects, removing what a size-conscious link removes for free: repeated COMDAT
# groups and identical code.
_STANDARD_FLAGS = (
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
class Recipe:
    """One of the build's own link commands, with the places where modules go in."""

    name: str


@dataclasses.dataclass(frozen=True)
class Linked:
    size: int
    layout: image.Layout


@contextlib.contextmanager
def images(
    manager: CancellationManager,
    toolchain: Toolchain,
    objects: Mapping[str, bytes],
    recipes: Sequence[Recipe] = (),
) -> Iterator[list[Path]]:
    """Yields an image per recipe or, without any, the standard one. `objects` go by module name."""
    with manager.scratch_folder() as folder:
        for number, content in enumerate(objects.values()):
            (folder / f"{number}.o").write_bytes(content)
        (folder / "objects").write_text("".join(f"{n}.o\n" for n in range(len(objects))))
        manager.run([toolchain.linker, *_STANDARD_FLAGS, "-o", "image", "@objects"], cwd=folder)
        yield [folder / "image"]


def link(
    manager: CancellationManager,
    toolchain: Toolchain,
    objects: Mapping[str, bytes],
    recipes: Sequence[Recipe] = (),
) -> Linked:
    with images(manager, toolchain, objects, recipes) as [path]:
        [size] = sizes.measure(manager, toolchain, [path])
        return Linked(size.total, image.read_layout(manager, toolchain, path))
