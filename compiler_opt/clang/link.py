"""Links objects and measures the result, by the standard link or by the user's own."""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from compiler_opt.clang import image, response_file, sizes, tools
from compiler_opt.clang.recipe import Recipe
from compiler_opt.clang.toolchain import Toolchain
from compiler_opt.clang.workshop import Workshop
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
# wasm-ld folds nothing, and by default drops all that no entry point reaches.
_WASM_FLAGS = ("--no-entry", "--allow-undefined", "--no-gc-sections", "--threads=1")
_FIRST_WASM_LD_WITH_MULTIPLE_DEFINITIONS = 20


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
    """Yields an image per recipe or, without any, the standard one. `objects` go by module name.

    Raises `ProcessFailed` if the linker refuses, as when an image outgrows its memory region.
    """
    with manager.scratch_folder() as folder:
        if recipes:
            workshop = Workshop(manager, toolchain.clang, objects, folder)
            yield [workshop.link(recipe) for recipe in recipes]
        else:
            yield [_standard_image(manager, toolchain, objects, folder)]


def link(
    manager: CancellationManager,
    toolchain: Toolchain,
    objects: Mapping[str, bytes],
    recipes: Sequence[Recipe] = (),
) -> Linked:
    """The sum of the sizes of `images`, and their layouts as one."""
    with images(manager, toolchain, objects, recipes) as paths:
        total = sum(size.total for size in sizes.measure(manager, toolchain, paths))
        layouts = [image.read_layout(manager, toolchain, path) for path in paths]
        return Linked(total, image.merge(layouts))


def _standard_image(
    manager: CancellationManager, toolchain: Toolchain, objects: Mapping[str, bytes], folder: Path
) -> Path:
    command: list[str | Path] = [toolchain.linker, *_STANDARD_FLAGS]
    if any(content.startswith(image.WASM_MAGIC) for content in objects.values()):
        command = [tools.find("wasm-ld", beside=toolchain.clang), *_WASM_FLAGS, "--no-demangle"]
        if toolchain.major >= _FIRST_WASM_LD_WITH_MULTIPLE_DEFINITIONS:
            command.append("--allow-multiple-definition")
    for number, content in enumerate(objects.values()):
        (folder / f"{number}.o").write_bytes(content)
    inputs = response_file.write(folder / "objects", (f"{n}.o" for n in range(len(objects))))
    manager.run([*command, "-o", "image", inputs], cwd=folder)
    return folder / "image"
