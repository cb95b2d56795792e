"""The sections, symbols and relocations of an ELF file, as arrays.

pyelftools makes an object for each entry, which takes longer than the link.
"""

from collections.abc import Iterator
from typing import BinaryIO, Literal, NamedTuple

import numpy as np
from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile

# Types of section.
SYMTAB, RELA, NOBITS, REL, DYNSYM, _SYMTAB_SHNDX = 2, 4, 8, 9, 11, 18
ARM_EXIDX = 0x70000001
# Types and bindings of symbol.
NOTYPE, OBJECT, FUNC, FILE, IFUNC = 0, 1, 2, 4, 10
LOCAL, WEAK = 0, 2
UNDEFINED = 0
_FIRST_RESERVED_INDEX, _EXTENDED_INDEX = 0xFF00, 0xFFFF

# A field is its name and its bytes, where W is the width of an address.
_SECTION = "name:4 type:4 flags:W address:W offset:W size:W link:4 info:4 align:W entry:W"
_SYMBOL = {
    4: "name:4 value:4 size:4 info:1 other:1 section:2",
    8: "name:4 info:1 other:1 section:2 value:8 size:8",
}
_RELOCATION = {REL: "offset:W info:W", RELA: "offset:W info:W addend:W"}


class Section(NamedTuple):
    name: str
    type: int
    flags: int
    address: int
    offset: int
    size: int

    @property
    def is_loaded(self) -> bool:
        return bool(self.flags & SH_FLAGS.SHF_ALLOC)

    @property
    def is_writable(self) -> bool:
        return bool(self.flags & SH_FLAGS.SHF_WRITE)

    @property
    def is_code(self) -> bool:
        return self.is_loaded and bool(self.flags & SH_FLAGS.SHF_EXECINSTR and self.size)


class Symbol(NamedTuple):
    name: bytes
    value: int
    size: int
    type: int
    binding: int
    # An index into the sections, `UNDEFINED`, or -1 for an absolute or common symbol.
    section: int


class Elf:
    def __init__(self, stream: BinaryIO) -> None:
        """Sections are read on demand, so `stream` must stay open."""
        self._stream = stream
        self._file = file = ELFFile(stream)
        self.machine: str = file["e_machine"]
        self.entry: int = file["e_entry"]
        self.is_linked: bool = file["e_type"] != "ET_REL"
        self.word_bytes: int = file.elfclass // 8
        self.order = "<" if file.little_endian else ">"
        self.byte_order: Literal["little", "big"] = "little" if file.little_endian else "big"
        header = self._record(_SECTION)
        table = self._read(file["e_shoff"], file.num_sections() * header.itemsize)
        self._headers = np.frombuffer(table, header)
        names = self.data(file.get_shstrndx()) if len(self._headers) else b""
        self.sections = [
            Section(_string(names, name).decode(errors="backslashreplace"), *rest[:5])
            for name, *rest in self._headers.tolist()
        ]

    def data(self, section: int) -> bytes:
        header = self._headers[section]
        return self._read(int(header["offset"]), int(header["size"]))

    def word_at(self, address: int, section: int) -> int | None:
        """The word at `address`, if that lies in the section."""
        found = self.sections[section]
        if not 0 <= address - found.address <= found.size - self.word_bytes:
            return None
        word = self._read(found.offset + address - found.address, self.word_bytes)
        return int.from_bytes(word, self.byte_order)

    def copied(self) -> set[int]:
        """The sections that are stored at one address and run at another."""
        moved = [
            (each["p_vaddr"], each["p_vaddr"] + each["p_memsz"])
            for each in self._file.iter_segments("PT_LOAD")
            if each["p_paddr"] != each["p_vaddr"]
        ]
        return {
            index
            for index, section in enumerate(self.sections)
            if section.is_loaded and any(start <= section.address < end for start, end in moved)
        }

    def symbols(self, kind: int = SYMTAB) -> list[Symbol]:
        """In the table's order, which relocations refer to. Empty if there is no such table."""
        if not (found := self._of_type(kind)):
            return []
        table = np.frombuffer(self.data(found[0]), self._record(_SYMBOL[self.word_bytes]))
        strings = self.data(int(self._headers["link"][found[0]]))
        sections = table["section"].astype(np.int64)
        sections[sections >= _FIRST_RESERVED_INDEX] = -1
        for index in self._of_type(_SYMTAB_SHNDX) if kind == SYMTAB else ():
            extended = np.frombuffer(self.data(index), f"{self.order}u4")
            sections = np.where(table["section"] == _EXTENDED_INDEX, extended, sections)
        names = [_string(strings, start) for start in table["name"].tolist()]
        columns = (table["value"], table["size"], table["info"] & 15, table["info"] >> 4, sections)
        return list(map(Symbol, names, *(column.tolist() for column in columns)))

    def relocations(self) -> Iterator[tuple[int, int, int]]:
        """In an object: the section and offset of each reference, and the symbol's index."""
        shift = 8 if self.word_bytes == 4 else 32
        # 64-bit MIPS stores the index first in either byte order.
        index_is_low = (self.machine, self.word_bytes, self.order) == ("EM_MIPS", 8, "<")
        for kind, fields in _RELOCATION.items():
            record = self._record(fields)
            for index in self._of_type(kind):
                section = int(self._headers["info"][index])
                if self.sections[section].is_loaded:
                    for offset, info, *_ in np.frombuffer(self.data(index), record).tolist():
                        yield section, offset, info & 0xFFFFFFFF if index_is_low else info >> shift

    def code_address(self, value: int) -> int:
        """On ARM the lowest bit marks Thumb code, and is no part of the address."""
        return value & ~1 if self.machine == "EM_ARM" else value

    def _read(self, offset: int, size: int) -> bytes:
        self._stream.seek(offset)
        return self._stream.read(size)

    def _of_type(self, kind: int) -> list[int]:
        return np.flatnonzero(self._headers["type"] == kind).tolist()

    def _record(self, fields: str) -> np.dtype:
        pairs = (field.split(":") for field in fields.replace("W", str(self.word_bytes)).split())
        return np.dtype([(name, f"{self.order}u{width}") for name, width in pairs])


def _string(table: bytes, start: int) -> bytes:
    return table[start : table.find(0, start)]
