"""What a link may have been, if make was given LD or LDFLAGS, which no compile command shows."""

import dataclasses
import itertools
import mmap
import os
from collections.abc import Iterator
from pathlib import Path

from compiler_opt.clang.toolchain import Toolchain
from compiler_opt.link import linker_command
from compiler_opt.link.recipe import Recipe
from compiler_opt.process.cancellation import CancellationManager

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
