"""Recognizes an object's code, whatever paths its strings and debug information hold.

The launcher imports this, so it stays clear of slow imports, `link.elf` among them.
"""

from _blake2 import blake2b
from _struct import Struct
from _struct import error as struct_error

# By ELF class: in the file's header, where the section table is, an entry's size and their number;
# and in an entry, the section's flags, offset and size.
_LAYOUTS = {b"\1": ("32xI10xHH", "8xI4xII"), b"\2": ("40xQ10xHH", "8xQ8xQQ")}
_BYTE_ORDERS = {b"\1": "<", b"\2": ">"}
_EXECUTABLE = 4


def digest(content: bytes) -> str:
    """Of the executable sections of an ELF object. Any other file counts whole."""
    state = blake2b(digest_size=8)
    try:
        for offset, size in _code_sections(content) or [(0, len(content))]:
            state.update(content[offset : offset + size])
    except (KeyError, struct_error):
        state.update(content)
    return state.hexdigest()


def _code_sections(content: bytes) -> list[tuple[int, int]]:
    if not content.startswith(b"\x7fELF"):
        return []
    header, entry = (Struct(_BYTE_ORDERS[content[5:6]] + each) for each in _LAYOUTS[content[4:5]])
    table, entry_bytes, count = header.unpack_from(content)
    entries = (entry.unpack_from(content, table + number * entry_bytes) for number in range(count))
    return [(offset, size) for flags, offset, size in entries if flags & _EXECUTABLE]
