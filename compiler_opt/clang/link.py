"""Links objects and measures the result, by the standard link or by the user's own."""

import contextlib
import dataclasses
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from compiler_opt.clang import image, sizes, tools
from compiler_opt.clang.recipe import Archive, Argument, Library, Member, Object, Recipe, Stored
from compiler_opt.clang.toolchain import Toolchain
from compiler_opt.errors import UserError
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
            workshop = Workshop(manager, toolchain, objects, folder)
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
    inputs = _response_file(folder / "objects", (f"{n}.o" for n in range(len(objects))))
    manager.run([*command, "-o", "image", inputs], cwd=folder)
    return folder / "image"


class Workshop:
    """Runs recipes on one set of objects in `folder`, and makes each of their inputs once.

    Files keep their names, because linker scripts place sections by them.
    """

    def __init__(
        self,
        manager: CancellationManager,
        toolchain: Toolchain,
        objects: Mapping[str, bytes],
        folder: Path,
    ) -> None:
        self._manager = manager
        self._toolchain = toolchain
        self._objects = objects
        self._folder = folder
        self._made: dict[Argument | Member, Path] = {}
        self._places = 0

    def link(self, recipe: Recipe) -> Path:
        """The recipe's image. Those of its `libraries` must have been linked here before."""
        if absent := [module for module in recipe.modules if module not in self._objects]:
            raise UserError(
                f"cannot link {recipe.name}: its module {absent[0]} did not compile.\n"
                "  Fix that, or delete links.json in the corpus to measure by the standard link."
            )
        output = self._place(recipe.target)
        words = [*map(self._word, recipe.arguments), "-o", str(output)]
        arguments = _response_file(self._place("arguments"), words)
        self._manager.run([recipe.linker, arguments], cwd=recipe.directory)
        self._made[Library(recipe.target)] = output
        return output

    def _word(self, item: Argument | Member) -> str:
        if isinstance(item, str):
            return item
        if item not in self._made:
            assert not isinstance(item, Library), f"{item.recipe} must be linked first"
            self._made[item] = self._make(item)
        return str(self._made[item])

    def _make(self, item: Object | Stored | Archive) -> Path:
        if isinstance(item, Object):
            path = self._folder / "objects" / item.module
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(self._objects[item.module])
        elif isinstance(item, Stored):
            path = self._place(item.file_name)
            path.write_bytes(item.content)
        else:
            path = self._place(item.name)
            members = _response_file(self._place("members"), map(self._word, item.members))
            archiver = tools.find("llvm-ar", beside=self._toolchain.clang)
            self._manager.run([archiver, "qcs", path, members])
        return path

    def _place(self, name: str) -> Path:
        self._places += 1
        folder = self._folder / str(self._places)
        folder.mkdir()
        return folder / Path(name).name


def _response_file(path: Path, words: Iterable[str]) -> str:
    """Writes `words` as GNU and LLVM tools both read them, and returns the argument to pass."""
    lines = (re.sub(r"""[\s'"\\]""", r"\\\g<0>", word) or '""' for word in words)
    path.write_bytes(os.fsencode("\n".join(lines) + "\n"))
    return f"@{path}"
