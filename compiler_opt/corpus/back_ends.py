"""Makes a corpus of the modules that LTO links optimize. Its own links take native objects."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from compiler_opt.corpus.corpus import INDEX_FLAG, SOURCE_SUFFIX, Corpus, Program, load
from compiler_opt.corpus.description import Description
from compiler_opt.corpus.staging import Staging, staged
from compiler_opt.link import lto_split
from compiler_opt.link.link_directory import LinkDirectory
from compiler_opt.link.link_plan import LinkPlan
from compiler_opt.link.lto_options import Unsupported
from compiler_opt.link.spec import (
    WITHOUT_LTO,
    Archive,
    Argument,
    LinkSpec,
    Object,
    Partial,
    Stored,
    modules_in,
)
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
        specs = tuple(spec for group in links for spec in group)
        names = [name for spec in specs for name in spec.modules]
        if len(set(names)) < len(names):
            raise Unsupported("two of its links make files of the same name")
        if not names:
            raise Unsupported("it needs none of the build's bitcode")
        staging.publish(Description(names, False))
        LinkPlan(specs).write(path)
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
    specs: Sequence[LinkSpec],
    objects: Mapping[str, bytes],
    staging: Staging,
) -> tuple[LinkSpec, ...]:
    def as_stored(item: Any) -> Any:
        """The new corpus lacks the link's original modules, so it stores their objects."""
        if isinstance(item, Archive):
            return dataclasses.replace(item, members=tuple(map(as_stored, item.members)))
        if isinstance(item, Object | Partial):
            made = Path(*link_directory.words([item]))
            return Stored(made.name, made.read_bytes(), path=item.path)
        return item

    if hidden := modules_in(item for spec in specs for item in spec.indirect):
        raise Unsupported(f"{hidden[0]} reaches it through a linker script")
    native = []
    with manager.scratch_folder() as folder:
        link_directory = LinkDirectory(manager, clang, objects, folder)
        for spec in specs:
            words = link_directory.words(spec.arguments)
            items = dict(zip(words, map(as_stored, spec.arguments), strict=True))
            with manager.scratch_folder() as parts:
                command = ["-o", spec.target, *words]
                split = lto_split.split(manager, spec.linker, command, spec.directory, parts)
                for back_end in split.back_ends if split else ():
                    staging.add(back_end.name, _files(back_end))
            left: Sequence[Argument] = split.arguments[2:] if split else [*words]
            arguments = tuple(
                items.get(each, each) if isinstance(each, str) else each for each in left
            )
            native.append(dataclasses.replace(spec, arguments=arguments, uses_lto=False))
            if any(spec.target in other.libraries for other in specs):
                link_directory.link(spec)
    return tuple(native)


def _files(back_end: lto_split.BackEnd) -> dict[str, bytes]:
    # The flag has no path, since the loader adds that of the index in the corpus.
    flags = [*back_end.flags, *[INDEX_FLAG] * (".thinlto.bc" in back_end.files)]
    return {
        ".cmd": os.fsencode("\0".join([*flags, ""])),
        SOURCE_SUFFIX: os.fsencode(back_end.source),
        **{suffix: file.read_bytes() for suffix, file in back_end.files.items()},
    }
