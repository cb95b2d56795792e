"""The bytes that unwinding and exception handling add to each function of an ELF image.

pyelftools would decode every entry's instructions, which takes longer than the link.
"""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from compiler_opt.link.elf import elf

_INDEX_ENTRY_BYTES = 8
_EXCEPTION_TABLES = (".gcc_except_table", ".ARM.extab")

# DWARF's pointer encodings. The low bits give the width, and 0 there means that of an address.
_WIDTHS = {2: 2, 3: 4, 4: 8}
_SIGNED, _RELATIVE, _OMITTED = 0x08, 0x10, 0xFF

_ARM_CANNOT_UNWIND = 1
_ARM_INLINE = 1 << 31


class _Entry(NamedTuple):
    function: int
    size: int
    # The address of the function's exception table, or 0.
    table: int


def bytes_by_address(image: elf.Elf) -> dict[int, int]:
    """By function address: the bytes of its unwind entry and its exception table."""
    entries: list[_Entry] = []
    for index, section in enumerate(image.sections):
        if section.name == ".eh_frame":
            indexed = any(each.name == ".eh_frame_hdr" for each in image.sections)
            entries += _EhFrame(image, index).entries(indexed)
        elif section.type == elf.ARM_EXIDX and image.machine == "EM_ARM":
            entries += _arm_entries(image, index)

    # A table has no length of its own: it reaches to the next one.
    tables: dict[int, int] = {}
    for section in image.sections:
        if section.name in _EXCEPTION_TABLES:
            end = section.address + section.size
            starts = {e.table for e in entries if e.table and section.address <= e.table < end}
            for start in sorted(starts, reverse=True):
                tables[start], end = end - start, start
    return {entry.function: entry.size + tables.get(entry.table, 0) for entry in entries}


def _arm_entries(image: elf.Elf, index: int) -> Iterator[_Entry]:
    """The linker drops an entry that repeats the one before, so some functions have none."""

    def target(word: int, place: int) -> int:
        return place + (word & 0x3FFFFFFF) - (word & 0x40000000)

    pairs = struct.iter_unpack(f"{image.order}II", image.data(index))
    for number, (function, action) in enumerate(pairs):
        place = image.sections[index].address + number * _INDEX_ENTRY_BYTES
        has_table = action != _ARM_CANNOT_UNWIND and not action & _ARM_INLINE
        table = target(action, place + 4) if has_table else 0
        yield _Entry(image.code_address(target(function, place)), _INDEX_ENTRY_BYTES, table)


class _EhFrame:
    """Reads .eh_frame: common records (CIEs), and a record per function (FDE) that names one."""

    def __init__(self, image: elf.Elf, index: int) -> None:
        self._data = image.data(index)
        self._address = image.sections[index].address
        self._order = image.byte_order
        self._address_bytes = image.word_bytes
        self._at = 0

    def entries(self, indexed: bool) -> Iterator[_Entry]:
        encodings: dict[int, dict[str, int]] = {}
        end = 0
        while end + 8 <= len(self._data):
            start = self._at = end
            length = self._integer(4)
            end = self._at + length
            if length == 0:
                continue
            back = self._integer(4)
            if back == 0:
                encodings[start] = self._encodings()
            elif (common := encodings.get(start + 4 - back)) is not None:
                function = self._pointer(common.get("R", 0))
                table = 0
                if common.get("L", _OMITTED) != _OMITTED:
                    self._pointer(common.get("R", 0))  # The length of the code.
                    self._skip_number()
                    table = self._pointer(common["L"])
                yield _Entry(function, end - start + indexed * _INDEX_ENTRY_BYTES, table)

    def _encodings(self) -> dict[str, int]:
        """How a common record's functions (R) and their tables (L) are pointed to."""
        end = self._data.index(0, self._at + 1)
        letters = self._data[self._at + 1 : end].decode("latin-1")
        self._at = end + 1
        found = {}
        if letters.startswith("z"):
            for _ in range(4):  # Two alignments, the return register and a length.
                self._skip_number()
            for letter in letters:
                if letter in "PLR":
                    found[letter] = self._integer(1)
                if letter == "P":
                    self._pointer(found[letter])
        return found

    def _pointer(self, encoding: int) -> int:
        place = self._address + self._at
        width = _WIDTHS.get(encoding & 7, self._address_bytes)
        value = self._integer(width, signed=bool(encoding & _SIGNED))
        if value and encoding & _RELATIVE:
            value += place
        return value % (1 << 8 * self._address_bytes)

    def _integer(self, width: int, signed: bool = False) -> int:
        self._at += width
        return int.from_bytes(self._data[self._at - width : self._at], self._order, signed=signed)

    def _skip_number(self) -> None:
        while self._integer(1) & 0x80:
            pass
