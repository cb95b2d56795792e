"""What a link may have been, if make was given LD or LDFLAGS, which no compile command shows."""

import contextlib
import dataclasses
import itertools
import mmap
import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from compiler_opt.clang.toolchain import Toolchain
from compiler_opt.link import link, linker_command, sizes
from compiler_opt.link.build_copy import is_image
from compiler_opt.link.recipe import Recipe
from compiler_opt.process.cancellation import CancellationManager, ProcessFailed

_FOLDING = ((), ("--icf=safe",), ("--icf=all",))
_COLLECTING = ((), ("--gc-sections",), ("--no-gc-sections",))


def with_linker_of(
    built: Path, recipe: Recipe, manager: CancellationManager, toolchain: Toolchain
) -> Recipe:
    """lld signs its images, in their `.comment` section."""
    with built.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        at = content.rfind(b"Linker: ")
        signed = at >= 0 and b"LLD " in content[at : at + 40]
    if signed and not linker_command.is_lld(manager, recipe.linker):
        return dataclasses.replace(recipe, linker=str(toolchain.linker))
    return recipe


def of(
    recipe: Recipe, manager: CancellationManager, toolchain: Toolchain
) -> Iterator[tuple[Recipe, str]]:
    """The recipe itself and then others, each with the words that say how it differs."""
    yield recipe, ""
    linkers = [recipe.linker]
    if not linker_command.is_lld(manager, recipe.linker):
        cross = (path for folder in os.get_exec_path() for path in Path(folder).glob("*-ld"))
        linkers += [str(toolchain.linker), *{each.name: str(each) for each in cross}.values()]
    for linker, collect, fold in itertools.product(linkers, _COLLECTING, _FOLDING):
        if words := [*[Path(linker).name] * (linker != recipe.linker), *collect, *fold]:
            arguments = (*recipe.arguments, *collect, *fold)
            yield dataclasses.replace(recipe, linker=linker, arguments=arguments), " ".join(words)


def for_lto(
    recipe: Recipe,
    top: Path,
    files: Mapping[str, Path],
    launcher: tuple[str, ...],
    manager: CancellationManager,
    toolchain: Toolchain,
) -> Recipe | None:
    """The variant of an LTO link that gives the built file's size, from the modules' own `files`.

    None if there is none. The recipe itself if there is nothing to compare it with.
    """
    built = top / recipe.target
    paths = [files.get(module) for module in recipe.modules]
    if recipe.libraries or not is_image(built) or not all(p and p.is_file() for p in paths):
        return recipe
    objects = {module: files[module].read_bytes() for module in recipe.modules}
    expected = sizes.measure(manager, toolchain, [built])
    for variant, _ in of(with_linker_of(built, recipe, manager, toolchain), manager, toolchain):
        for words in dict.fromkeys([(), launcher]):
            tried = [dataclasses.replace(variant, launcher=words)]
            with (
                contextlib.suppress(ProcessFailed),
                link.images(manager, toolchain, objects, tried) as images,
            ):
                if sizes.measure(manager, toolchain, images) == expected:
                    return variant
    return None
