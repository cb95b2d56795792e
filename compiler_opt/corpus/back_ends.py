"""The modules that LTO links optimize, as a corpus of their own with links of native objects."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from compiler_opt.corpus.corpus import SOURCE_SUFFIX, Corpus, Program, load
from compiler_opt.corpus.description import Description
from compiler_opt.corpus.link_plan import Plan
from compiler_opt.corpus.staging import Staging, staged
from compiler_opt.link import lto_split
from compiler_opt.link.lto_options import Unsupported
from compiler_opt.link.recipe import (
    WITHOUT_LTO,
    Archive,
    Argument,
    Object,
    Partial,
    Recipe,
    Stored,
    modules_in,
)
from compiler_opt.link.workshop import Workshop
from compiler_opt.process.cancellation import CancellationManager


def extract(
    manager: CancellationManager,
    clang: Path,
    programs: Sequence[Program],
    objects: Mapping[str, bytes],
    path: Path,
) -> Corpus:
    """Writes the corpus, which has a program for each of `programs`. Raises `Unsupported`.

    `objects` are those that go into the links, by module name.
    """
    with staged(path) as staging:
        links = [
            _native_links(manager, clang, program.links, objects, staging) for program in programs
        ]
        recipes = tuple(recipe for group in links for recipe in group)
        names = [name for recipe in recipes for name in recipe.modules]
        if len(set(names)) < len(names):
            raise Unsupported("two of its links make files of the same name")
        if not names:
            raise Unsupported("it needs none of the build's bitcode")
        staging.publish(Description(names, False))
        Plan(recipes).write(path)
    modules = {module.name: module for module in load(path, links=False).modules}
    return Corpus(
        path,
        tuple(
            Program(
                old.name.replace(WITHOUT_LTO, ""),
                tuple(modules[m] for each in group for m in each.modules),
                group,
            )
            for old, group in zip(programs, links, strict=True)
        ),
    )


def _native_links(
    manager: CancellationManager,
    clang: Path,
    recipes: Sequence[Recipe],
    objects: Mapping[str, bytes],
    staging: Staging,
) -> tuple[Recipe, ...]:
    def lasting(item: Any) -> Any:
        """The modules that go into the link are not in the new corpus, so their objects are."""
        if isinstance(item, Archive):
            return dataclasses.replace(item, members=tuple(map(lasting, item.members)))
        if isinstance(item, Object | Partial):
            made = Path(*workshop.words([item]))
            return Stored(made.name, made.read_bytes(), path=item.path)
        return item

    if hidden := modules_in(item for recipe in recipes for item in recipe.indirect):
        raise Unsupported(f"{hidden[0]} reaches it through a linker script")
    native = []
    with manager.scratch_folder() as folder:
        workshop = Workshop(manager, clang, objects, folder)
        for recipe in recipes:
            words = workshop.words(recipe.arguments)
            items = dict(zip(words, map(lasting, recipe.arguments), strict=True))
            with manager.scratch_folder() as parts:
                command = ["-o", recipe.target, *words]
                split = lto_split.split(manager, recipe.linker, command, recipe.directory, parts)
                for back_end in split.back_ends if split else ():
                    flags = [*back_end.flags, *["-fthinlto-index="] * (len(back_end.files) > 1)]
                    staging.add(f"{back_end.name}.cmd", os.fsencode("\0".join([*flags, ""])))
                    staging.add(back_end.name + SOURCE_SUFFIX, os.fsencode(back_end.source))
                    for suffix, file in back_end.files.items():
                        staging.add(back_end.name + suffix, file.read_bytes())
            left: Sequence[Argument] = split.arguments[2:] if split else [*words]
            arguments = tuple(
                items.get(each, each) if isinstance(each, str) else each for each in left
            )
            native.append(dataclasses.replace(recipe, arguments=arguments, without_lto=False))
            if any(recipe.target in other.libraries for other in recipes):
                workshop.link(recipe)
    return tuple(native)
