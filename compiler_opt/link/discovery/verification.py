"""Runs each of a build's links once, and compares the result with the file that the build made.

No compile command shows whether make was given LD or LDFLAGS. So a link that `make -n` printed is
only a guess, and likely variants of it are tried until one gives the built file's size.
"""

import contextlib
import dataclasses
import itertools
import mmap
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

from compiler_opt.clang.build_object import BuildObject
from compiler_opt.clang.toolchain import Toolchain
from compiler_opt.errors import UserError
from compiler_opt.link import image, link, linker_command, sizes
from compiler_opt.link.discovery.link_choice import listed
from compiler_opt.link.formats import is_image
from compiler_opt.link.link_directory import LinkDirectory
from compiler_opt.link.spec import LinkSpec
from compiler_opt.process.cancellation import CancellationManager, ProcessFailed

WAYS_TO_TELL = "Give make's arguments with --make_command, or the link with --link_command."

_FOLDING = ((), ("--icf=safe",), ("--icf=all",))
_COLLECTING = ((), ("--gc-sections",), ("--no-gc-sections",))
# Programs are only a library's small tools if the code of each is at most this share of the
# library's, and together they use less than this share of the library.
_TOOL_SIZE = 0.1
_USED_SHARE = 0.6
_MESSAGE_LINES = 4


class Verifier:
    """Attributes:
    notes: a sentence for each link that fails, differs from the built file or is set aside.
    unmeasured: the targets whose links fail here, or were guessed and give another size.
    """

    def __init__(
        self,
        manager: CancellationManager,
        toolchain: Toolchain,
        top: Path,
        objects: Mapping[str, bytes],
        from_make: bool,
        given: Collection[str],
    ) -> None:
        """`objects` are native. `given` are the targets of the user's own link commands."""
        self._manager, self._toolchain = self._tools = manager, toolchain
        self._top = top
        self._objects = objects
        self._from_make = from_make
        self._given = given
        self._linked_functions: set[int] = set()
        self.notes: list[str] = []
        self.unmeasured: list[str] = []

    def match_lto(
        self, spec: LinkSpec, modules: Mapping[str, BuildObject], launcher: tuple[str, ...]
    ) -> LinkSpec:
        """For a guessed LTO link, the variant that gives the built file from the build's bitcode.

        Any other link, and one with nothing to compare, is returned as it is.
        """
        built = self._top / spec.target
        if not (spec.uses_lto and self._is_guessed(spec) and is_image(built)) or spec.libraries:
            return spec
        if any(modules[m].overwritten or not modules[m].path.is_file() for m in spec.modules):
            return spec
        bitcode = {name: modules[name].path.read_bytes() for name in spec.modules}
        expected = sizes.measure(*self._tools, [built])
        for variant, _ in self._variants(self._with_linker_of(built, spec)):
            for words in dict.fromkeys([(), launcher]):
                tried = [dataclasses.replace(variant, launcher=words)]
                with (
                    contextlib.suppress(ProcessFailed),
                    link.images(*self._tools, bitcode, tried) as images,
                ):
                    if sizes.measure(*self._tools, images) == expected:
                        return variant
        self.unmeasured.append(spec.target)
        return spec

    def run(self, specs: Sequence[LinkSpec]) -> list[LinkSpec]:
        """The links that work. It is an error if one that the user gave does not."""
        working: dict[str, LinkSpec] = {}
        with self._manager.scratch_folder() as folder:
            directory = LinkDirectory(self._manager, self._toolchain.clang, self._objects, folder)
            for spec in specs:
                try:
                    if absent := [m for m in spec.modules if m not in self._objects]:
                        raise ProcessFailed(f"its module {absent[0]} does not compile")
                    if absent := [name for name in spec.libraries if name not in working]:
                        raise ProcessFailed(f"it needs {absent[0]}, which does not link")
                    working[spec.target], path = self._verified(spec, directory)
                    self._linked_functions.update(image.read_layout(*self._tools, path))
                except ProcessFailed as error:
                    working.pop(spec.target, None)
                    self._note_failure(spec, error)
        return list(working.values())

    def without_small_tools(self, specs: Sequence[LinkSpec]) -> list[LinkSpec]:
        """Where a library is the product, a tool that uses little of it is the wrong measure."""
        kept = list(specs)
        for archive in dict.fromkeys(a for spec in specs for a in spec.archives):
            users = [spec for spec in kept if archive in spec.archives]
            limit = _TOOL_SIZE * self._bytes(archive.modules)
            if not users or any(
                _is_product(spec) or self._bytes(spec.own_modules) > limit for spec in users
            ):
                continue
            members = {name: self._objects[name] for name in archive.modules}
            layout = link.link(*self._tools, members).layout
            used = {layout[function] for function in self._linked_functions & layout.keys()}
            total = sum(place.size for place in set(layout.values()))
            share = sum(place.size for place in used) / total if total else 1
            if share < _USED_SHARE:
                kept = [spec for spec in kept if spec not in users]
                self.notes.append(
                    f"Only {share:.0%} of {archive.name} goes into "
                    f"{listed(spec.target for spec in users)}, so the library is measured whole. "
                    "Name a program as the target to measure that instead."
                )
        return kept

    def _is_guessed(self, spec: LinkSpec) -> bool:
        return self._from_make and spec.target not in self._given

    def _verified(self, spec: LinkSpec, directory: LinkDirectory) -> tuple[LinkSpec, Path]:
        """The link, or for a guessed one a variant with the built file's size, and its image."""
        file, guessed = self._top / spec.target, self._is_guessed(spec)
        try:
            [built] = sizes.measure(*self._tools, [file])
        except ProcessFailed:
            built = None  # It is not built, or a later step made something else of it.
        if guessed and built:
            spec = self._with_linker_of(file, spec)
        # A link of native objects cannot give the size of an LTO link.
        expected = None if spec.uses_lto else built
        for variant, change in self._variants(spec) if guessed and expected else ():
            with contextlib.suppress(ProcessFailed):
                path = directory.link(variant)
                if sizes.measure(*self._tools, [path]) == [expected]:
                    if change:
                        self.notes.append(
                            f"{spec.name} has the built file's size only with {change}, so "
                            "that is taken to have been among make's arguments."
                        )
                    return variant, path
        path = directory.link(spec)
        [size] = sizes.measure(*self._tools, [path])
        if expected and expected != size:
            self.notes.append(
                f"{spec.name} links to {size.total:,} bytes here, but the built file has "
                f"{expected.total:,}. It is out of date, or was made by other steps."
            )
            if guessed:
                self.notes[-1] += f" {WAYS_TO_TELL}"
                self.unmeasured.append(spec.target)
        return spec, path

    def _note_failure(self, spec: LinkSpec, error: ProcessFailed) -> None:
        failure = f"link of {spec.name} fails in {spec.directory}"
        if spec.target in self._given:
            advice = "Build the project, and check that the command works there."
            raise UserError(f"the {failure}: {brief(error)}\n  {advice}") from None
        self.unmeasured.append(spec.target)
        self.notes.append(
            f"The {failure}, so it is not the measure. If the project is not built "
            f"yet, build it and try again. The cause: {brief(error)}"
        )

    def _with_linker_of(self, built: Path, spec: LinkSpec) -> LinkSpec:
        """Switches to lld if that made the built file, as its `.comment` section tells."""
        with built.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            at = data.rfind(b"Linker: ")
            by_lld = at >= 0 and b"LLD " in data[at : at + 40]
        if by_lld and not linker_command.is_lld(self._manager, spec.linker):
            return spec.with_options(linker=self._toolchain.linker)
        return spec

    def _variants(self, spec: LinkSpec) -> Iterator[tuple[LinkSpec, str]]:
        """The link itself and then others, each with the words that say how it differs."""
        yield spec, ""
        linkers = [spec.linker]
        if not linker_command.is_lld(self._manager, spec.linker):
            cross = {p.name: p for folder in os.get_exec_path() for p in Path(folder).glob("*-ld")}
            linkers += map(str, [self._toolchain.linker, *cross.values()])
        for linker, collect, fold in itertools.product(linkers, _COLLECTING, _FOLDING):
            if words := [*[Path(linker).name] * (linker != spec.linker), *collect, *fold]:
                yield spec.with_options(*collect, *fold, linker=linker), " ".join(words)

    def _bytes(self, modules: Sequence[str]) -> int:
        return sum(len(self._objects[name]) for name in modules)


def brief(error: Exception) -> str:
    """The first lines of a tool's message."""
    return "\n    ".join(str(error).splitlines()[:_MESSAGE_LINES])


def _is_product(spec: LinkSpec) -> bool:
    """A shared library, or firmware with its linker script, is never only a library's tool."""
    return any(word.startswith(("-shared", "--shared", "-T", "--script")) for word in spec.words)
