"""The functions of an ELF image, with names that stay the same between two builds."""

import collections
import dataclasses
import re
from collections.abc import Sequence
from typing import NamedTuple

from compiler_opt.link.elf import elf, outlined

# ThinLTO adds a hash of the module to a static function that other modules use.
_MODULE_HASH = re.compile(rb"\.llvm\.\d+$")
# lld's names and GNU ld's. The group is the function that it leads to.
_THUNK = re.compile(
    rb"__(?:ARM|Thumb|AArch64|LA25|microLA25)\w*?Thunk_(.*)|__(.+)_(?:veneer|from_thumb|from_arm)"
)
# Holds one load or store that the linker took out of a function, and jumps back.
_ERRATUM_PATCH = b"__CortexA53843419_"


class Name(NamedTuple):
    symbol: bytes
    # For a static function: its source file, and how many files of that name came before.
    file: bytes = b""
    number: int = 0


@dataclasses.dataclass
class Function:
    """Aliases, and functions that the linker folded, are one with several names."""

    section: int
    start: int
    end: int
    # False for a label in assembly, which reaches to the next symbol and may run on into it.
    is_sized: bool
    names: list[Name] = dataclasses.field(default_factory=list)
    symbols: list[bytes] = dataclasses.field(default_factory=list)
    # On ARM, lld points a tail call to an undefined symbol at the next function.
    ends_in_undefined: bool = False

    @property
    def is_outlined(self) -> bool:
        return all(symbol.startswith(outlined.PREFIX) for symbol in self.symbols)

    @property
    def is_patch(self) -> bool:
        return self.symbols[0].startswith(_ERRATUM_PATCH)

    @property
    def thunk_for(self) -> bytes | None:
        """None unless the linker made this function."""
        if self.is_patch:
            return b""
        match = _THUNK.fullmatch(self.symbols[0])
        return (match[1] or match[2] or b"") if match else None


def plain_symbol(symbol: bytes) -> bytes:
    """The symbol without the hash that ThinLTO may have added."""
    return _MODULE_HASH.sub(b"", symbol)


def read(image: elf.Elf, symbols: Sequence[elf.Symbol]) -> list[Function]:
    """The image's functions, sorted by section and address."""
    code = {index for index, section in enumerate(image.sections) if section.is_code}
    places: dict[tuple[int, int], list[tuple[Name, elf.Symbol]]] = collections.defaultdict(list)
    files: collections.Counter[bytes] = collections.Counter()
    file = (b"", 0)
    for symbol in symbols:
        if symbol.type == elf.FILE:
            file = (symbol.name, files[symbol.name])
            files[symbol.name] += 1
        elif symbol.section in code and symbol.name and not symbol.name.startswith((b"$", b".L")):
            plain = plain_symbol(symbol.name)
            name = Name(plain, *file) if symbol.binding == elf.LOCAL else Name(plain)
            places[symbol.section, image.code_address(symbol.value)].append((name, symbol))

    functions: list[Function] = []
    for (index, start), found in sorted(places.items()):
        last = functions[-1] if functions and functions[-1].section == index else None
        typed = [each for each in found if each[1].type in (elf.FUNC, elf.IFUNC)]
        if last and not last.is_sized:
            last.end = min(last.end, start)
        end = image.sections[index].address + image.sections[index].size
        is_label = all(symbol.type == elf.NOTYPE for _, symbol in found)
        if start >= end or not (typed or (is_label and not (last and start < last.end))):
            continue
        found = sorted(typed or found)
        size = max(symbol.size for _, symbol in found)
        names, spelled = [name for name, _ in found], [symbol.name for _, symbol in found]
        functions.append(
            Function(index, start, start + size if size else end, size > 0, names, spelled)
        )
    return functions
