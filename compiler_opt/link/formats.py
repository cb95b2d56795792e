"""Tells the formats of objects and images apart."""

import enum
from pathlib import Path


class Format(enum.Enum):
    """Each has the ways in which its files start."""

    ELF = (b"\x7fELF",)
    WASM = (b"\0asm",)
    MACH_O = (b"\xcf\xfa\xed\xfe", b"\xce\xfa\xed\xfe")
    # An image; an object for x86-64, x86, AArch64 or Thumb; an object with very many sections.
    COFF = (b"MZ", b"\x64\x86", b"\x4c\x01", b"\x64\xaa", b"\xc4\x01", b"\0\0\xff\xff")

    @classmethod
    def of(cls, start: bytes) -> "Format":
        """What is none of them counts as ELF, whose tools then say what is wrong with it."""
        return next((each for each in cls if start.startswith(each.value)), cls.ELF)

    @classmethod
    def of_file(cls, path: Path) -> "Format":
        with path.open("rb") as stream:
            return cls.of(stream.read(4))
