"""Tells objects, images, archives and bitcode apart, by how their files start."""

import enum
import os
from pathlib import Path

from compiler_opt.link.bitcode_inputs import ARCHIVE_MAGIC, MAGIC, THIN_ARCHIVE_MAGIC

BITCODE = (MAGIC, b"\xde\xc0\x17\x0b")  # Bare, and in Apple's wrapper.
ARCHIVES = (ARCHIVE_MAGIC, THIN_ARCHIVE_MAGIC)
OBJECT_SUFFIXES = (".o", ".obj")
# An ELF header's type follows these bytes. ET_EXEC and ET_DYN, in both byte orders, are images.
_ELF_IDENT_BYTES = 16
_ELF_IMAGE_TYPES = (b"\2\0", b"\3\0", b"\0\2", b"\0\3")


class Format(enum.Enum):
    """The formats of objects and images. Each value lists the ways in which such a file starts."""

    ELF = (b"\x7fELF",)
    WASM = (b"\0asm",)
    MACH_O = (b"\xcf\xfa\xed\xfe", b"\xce\xfa\xed\xfe")
    # An image; an object for x86-64, x86, AArch64 or Thumb; an object with very many sections.
    COFF = (b"MZ", b"\x64\x86", b"\x4c\x01", b"\x64\xaa", b"\xc4\x01", b"\0\0\xff\xff")

    @classmethod
    def of(cls, content: bytes) -> "Format":
        """An unknown file counts as ELF, so that ELF's tools report what is wrong with it."""
        return next((each for each in cls if content.startswith(each.value)), cls.ELF)

    @classmethod
    def of_file(cls, path: Path) -> "Format":
        return cls.of(_start(path))


def is_archive(path: Path) -> bool:
    """Goes by content, because Kbuild has archives named built-in.o."""
    return _start(path).startswith(ARCHIVES)


def is_thin_archive(path: Path) -> bool:
    return _start(path).startswith(THIN_ARCHIVE_MAGIC)


def is_image(path: Path) -> bool:
    """Whether the file is a program or shared library, and not an object or anything else."""
    start = _start(path) if os.access(path, os.R_OK) else b""
    if start.startswith(Format.WASM.value):
        return path.suffix not in OBJECT_SUFFIXES
    return start.startswith(Format.ELF.value) and start[_ELF_IDENT_BYTES:] in _ELF_IMAGE_TYPES


def _start(path: Path) -> bytes:
    if not os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises for a very long name)
        return b""
    with path.open("rb") as file:
        return file.read(_ELF_IDENT_BYTES + 2)
