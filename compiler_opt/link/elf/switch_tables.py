"""The tables that LLVM makes of a function's switches. They are data, and have no symbols.

With -ffunction-sections and -fdata-sections, each is in a section that is named after the function.
"""

import io
import re
from collections.abc import Iterable

from compiler_opt.link.elf import elf
from compiler_opt.link.formats import Format

# Of jumps, or of values. LLVM adds a number to a function's second table of values.
_SECTION = re.compile(
    r"\.(?:rodata|data\.rel\.ro)\.(?:\.Lswitch\.table\.(.+?)(?:\.\d+)?(?:\.rel)?|(.+))"
)


def sizes(objects: Iterable[bytes]) -> dict[bytes, int]:
    """By symbol. Variables are among them too. Of namesakes, the first object's counts."""
    found: dict[bytes, int] = {}
    for content in objects:
        if content.startswith(Format.ELF.value):
            own: dict[bytes, int] = {}
            for section in elf.Elf(io.BytesIO(content)).sections:
                if match := _SECTION.fullmatch(section.name):
                    symbol = (match[1] or match[2]).encode()
                    own[symbol] = own.get(symbol, 0) + section.size
            found.update({symbol: size for symbol, size in own.items() if symbol not in found})
    return found
