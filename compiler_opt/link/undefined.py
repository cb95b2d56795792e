"""The symbols that a program refers to and that nothing defines."""

import bisect
import collections
import dataclasses
import enum
import io
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from compiler_opt.clang import response_file
from compiler_opt.clang.toolchain import Toolchain
from compiler_opt.link.elf import elf, outlined
from compiler_opt.link.elf.functions import Function
from compiler_opt.link.formats import BITCODE, Format
from compiler_opt.link.image import module_id, symbol_id
from compiler_opt.process.cancellation import CancellationManager

_BRANCH_BYTES = 4
_LISTED = re.compile(rb"^(\d+): +(?:[0-9a-f]+ )?(\S) (.+)$", re.MULTILINE)


class Need(enum.IntEnum):
    """How firmly a symbol is needed. A rise counts like a new undefined symbol."""

    WEAK = 1
    IN_OBJECT = 2
    IN_IMAGE = 3


@dataclasses.dataclass(frozen=True)
class Undefined:
    needs: dict[bytes, Need]
    # For each of `needs`, the symbol ids of the functions that refer to it.
    users: dict[bytes, frozenset[int]]
    # The symbols that no object defines, but that the link found in a library or a script.
    resolved: frozenset[bytes]

    def added_since(
        self, plain: "Undefined", libraries: Sequence[frozenset[bytes]] = ()
    ) -> list[bytes]:
        """Of the `libraries`, those count that `plain` already refers to."""
        outside = plain.resolved.union(plain.needs)
        linked = [each for each in libraries if not each.isdisjoint(outside)]
        # A library's symbol leaves the image when only discarded code refers to it.
        return sorted(
            symbol
            for symbol, need in self.needs.items()
            if need > plain.needs.get(symbol, 0)
            and (need is Need.IN_IMAGE or symbol not in plain.resolved)
            and not any(symbol in each for each in linked)
        )


class SymbolMatcher:
    """Takes a program's objects and images, and matches their references with definitions."""

    def __init__(self, manager: CancellationManager, toolchain: Toolchain) -> None:
        self._manager = manager
        self._toolchain = toolchain
        self._wanted: dict[bytes, Need] = {}
        self._users: dict[bytes, set[int]] = collections.defaultdict(set)
        self._modules: dict[bytes, set[int]] = collections.defaultdict(set)
        self._is_stripped = False
        # What the last instruction of a function refers to, by source file, function and size.
        self._last: dict[tuple[bytes, bytes, int], bytes] = {}
        self._in_objects: set[bytes] = set()
        self._in_images: set[bytes] = set()
        self._unbound: dict[bytes, Need] = {}

    def add_objects(self, objects: Mapping[str, bytes]) -> None:
        with self._manager.scratch_folder() as folder:
            others: list[str] = []
            for name, content in objects.items():
                if content.startswith(Format.ELF.value):
                    self._add_elf_object(elf.Elf(io.BytesIO(content)), name)
                elif content and not content.startswith(BITCODE):
                    (folder / str(len(others))).write_bytes(content)
                    others.append(name)
            for name, symbols in zip(others, self._list(folder, len(others)), strict=True):
                self._add_other_object(symbols, name)

    def add_elf_image(self, image: elf.Elf, symbols: Sequence[elf.Symbol]) -> None:
        self._is_stripped |= not symbols
        dynamic = image.symbols(elf.DYNSYM)
        # Clang gives a reference no type. The linker copies one from the library that defines it.
        bound = {each.name for each in dynamic if each.type in (elf.FUNC, elf.OBJECT, elf.IFUNC)}
        for symbol in [*symbols, *dynamic]:
            name = symbol.name.partition(b"@")[0]
            if symbol.section != elf.UNDEFINED or name in bound:
                self._in_images.add(name)
            elif name:
                need = Need.WEAK if symbol.binding == elf.WEAK else Need.IN_IMAGE
                self._unbound[name] = max(need, self._unbound.get(name, need))

    def add_other_image(self, image: Path) -> None:
        """For a real link whose image is not ELF. The standard link of COFF invents symbols."""
        with self._manager.scratch_folder() as folder:
            (folder / "0").symlink_to(image.absolute())
            [symbols] = self._list(folder, 1)
        self._in_images.update(name for name, letter in symbols if letter not in b"Uwv")
        if Format.of_file(image) is Format.MACH_O:
            table = self._manager.run([self._toolchain.llvm_nm, "-m", "--undefined-only", image])
            self._in_images.update(re.findall(rb"external (\S+) \(from ", table))

    def ends_in_undefined(self, function: Function) -> bool:
        """Whether a function of the images ends with a tail call to an undefined symbol."""
        size = function.end - function.start
        last = (self._last.get((name.file, name.symbol, size)) for name in function.names)
        return any(symbol in self._unbound for symbol in last)

    def result(self) -> Undefined:
        outside = self._wanted.keys() - self._in_objects
        needs = {name: self._wanted[name] for name in outside - self._in_images}
        for name, need in self._unbound.items():
            needs[name] = max(need, needs.get(name, need))
        # Where the image has no symbols, the search knows only whole modules.
        modules = self._modules if self._is_stripped else {}
        users = {name: frozenset(self._users[name]).union(modules.get(name, ())) for name in needs}
        return Undefined(needs, users, frozenset(outside & self._in_images))

    def _want(self, name: bytes, weak: bool) -> None:
        need = Need.WEAK if weak else Need.IN_OBJECT
        self._wanted[name] = max(need, self._wanted.get(name, need))

    def _add_elf_object(self, file: elf.Elf, module: str) -> None:
        symbols = file.symbols()
        wanted: dict[int, bytes] = {}
        functions: dict[int, list[tuple[int, int, bytes]]] = collections.defaultdict(list)
        for index, symbol in enumerate(symbols):
            name = symbol.name.partition(b"@")[0]
            if symbol.section == elf.UNDEFINED:
                if name:
                    wanted[index] = name
                    self._want(name, symbol.binding == elf.WEAK)
                continue
            if symbol.binding != elf.LOCAL:
                self._in_objects.add(name)
            if symbol.type == elf.FUNC:
                start = file.code_address(symbol.value)
                functions[symbol.section].append((start, symbol.size, symbol.name))
        for each in functions.values():
            each.sort()
        source = next((symbol.name for symbol in symbols if symbol.type == elf.FILE), b"")
        users: dict[bytes, set[bytes]] = {name: set() for name in wanted.values()}
        for section, offset, index in file.relocations():
            if index in wanted:
                for start, size, name in _around(functions.get(section, []), offset):
                    users[wanted[index]].add(name)
                    if offset == start + size - _BRANCH_BYTES:
                        self._last[source, name, size] = self._last[b"", name, size] = wanted[index]
        ids = {name: symbol_id(name) for each in functions.values() for _, _, name in each}
        for name, found in users.items():
            # Any function may call outlined code, and a static call leaves no relocation.
            is_outlined = any(user.startswith(outlined.PREFIX) for user in found)
            self._users[name].update(ids.values() if is_outlined else map(ids.__getitem__, found))
            self._modules[name].add(module_id(module))

    def _add_other_object(self, symbols: list[tuple[bytes, bytes]], module: str) -> None:
        """Relocations are read only in ELF, so here any function may be the one that refers."""
        users = {module_id(module), *(symbol_id(n) for n, letter in symbols if letter in b"tTW")}
        for name, letter in symbols:
            if letter in b"Uwv":
                self._want(name, letter != b"U")
                self._users[name] |= users
            elif letter.isupper():
                self._in_objects.add(name)

    def _list(self, folder: Path, count: int) -> list[list[tuple[bytes, bytes]]]:
        """Each symbol and its letter, for the files in `folder` that are named 0, 1 and so on."""
        found: list[list[tuple[bytes, bytes]]] = [[] for _ in range(count)]
        if count:
            names = response_file.write(folder / "listed", list(map(str, range(count))))
            command: list[str | Path] = [self._toolchain.llvm_nm, "--print-file-name", names]
            for number, letter, name in _LISTED.findall(self._manager.run(command, cwd=folder)):
                found[int(number)].append((name, letter))
        return found


def _around(
    functions: list[tuple[int, int, bytes]], offset: int
) -> Iterator[tuple[int, int, bytes]]:
    """The function that holds `offset`, and its aliases."""
    index = bisect.bisect_left(functions, (offset + 1,)) - 1
    while index >= 0 and offset < functions[index][0] + functions[index][1]:
        yield functions[index]
        index -= 1
