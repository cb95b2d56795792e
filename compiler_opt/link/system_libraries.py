"""What the C and C++ libraries define.

An image does not tell: the standard link has no libraries, and other links keep only what is used.
"""

import functools
import os
from pathlib import Path

from compiler_opt.link.elf import elf
from compiler_opt.link.formats import Format
from compiler_opt.process.cancellation import CancellationManager

_NAMES = ("libc.so.6", "libstdc++.so", "libc++.so.1")


@functools.lru_cache(maxsize=8)
def symbols(manager: CancellationManager, clang: Path, triple: str) -> list[frozenset[bytes]]:
    """One set for each library that clang finds for the target. "" is clang's default target."""
    found = []
    for name in _NAMES:
        target = [f"--target={triple}"] * bool(triple)
        printed = manager.run([clang, *target, f"-print-file-name={name}"])
        path = Path(os.fsdecode(printed).removesuffix("\n"))
        if path.is_absolute() and path.is_file() and Format.of_file(path) is Format.ELF:
            with path.open("rb") as stream:
                table = elf.Elf(stream).symbols(elf.DYNSYM)
            found.append(frozenset(each.name for each in table if each.section != elf.UNDEFINED))
    return found
