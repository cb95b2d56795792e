"""Where each function lies in a linked image, and how many bytes it takes there."""

import hashlib
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
from elftools.elf.elffile import ELFFile

from compiler_opt.clang.toolchain import Toolchain
from compiler_opt.process.cancellation import CancellationManager

_CODE_SYMBOL = re.compile(rb"^([0-9a-f]+) ([0-9a-f]+) [tTwW] (.+)$", re.MULTILINE)
# .eh_frame_hdr as lld writes it: version 1, then a count and pairs of 32-bit relative addresses.
_UNWIND_INDEX_HEADER = b"\x01\x1b\x03\x3b"
_INDEX_ENTRY_BYTES = 8


class Placement(NamedTuple):
    """Functions that the linker folded, and aliases, have the same address."""

    address: int
    size: int


# By symbol id.
Layout = dict[int, Placement]


def symbol_id(symbol: bytes) -> int:
    return int.from_bytes(hashlib.blake2b(symbol, digest_size=8).digest(), "little", signed=True)


def read_layout(manager: CancellationManager, toolchain: Toolchain, image: Path) -> Layout:
    """Each function's code, unwind entry and exception table. Static namesakes count as one."""
    table = manager.run([toolchain.llvm_nm, "--print-size", "--no-sort", "--defined-only", image])
    unwind = _unwind_bytes(image)
    layout: Layout = {}
    for address_text, size_text, symbol in _CODE_SYMBOL.findall(table):
        address, size, function = int(address_text, 16), int(size_text, 16), symbol_id(symbol)
        if size == 0:
            continue
        size += unwind.get(address, 0)
        if function not in layout:
            layout[function] = Placement(address, size)
        elif layout[function].address != address:
            layout[function] = Placement(layout[function].address, layout[function].size + size)
    return layout


def _unwind_bytes(image: Path) -> dict[int, int]:
    """The bytes that unwinding adds to the function at each address.

    pyelftools would decode every entry's instructions, which takes longer than the link.
    """
    with image.open("rb") as stream:
        elf = ELFFile(stream)
        index = elf.get_section_by_name(".eh_frame_hdr")
        frames = elf.get_section_by_name(".eh_frame")
        if not index or not frames or index.data()[:4] != _UNWIND_INDEX_HEADER:
            return {}
        tables = elf.get_section_by_name(".gcc_except_table")
        word = np.dtype("<i4" if elf.little_endian else ">i4")
        count = int(np.frombuffer(index.data(), word, 1, offset=8)[0])
        pairs = np.frombuffer(index.data(), word, 2 * count, offset=12).astype(np.int64)
        functions, entries = pairs.reshape(-1, 2).T + index["sh_addr"]
        content = np.frombuffer(frames.data() + bytes(8), np.uint8)

    def words(addresses: np.ndarray) -> np.ndarray:
        offsets = addresses[:, None] - frames["sh_addr"] + np.arange(4)
        return content[offsets].view(word)[:, 0].astype(np.int64)

    sizes = words(entries) + 4 + _INDEX_ENTRY_BYTES
    if tables:
        # After four words, an entry has the length of its table's address, then that address:
        # relative in position-independent code, else absolute.
        start, end = tables["sh_addr"], tables["sh_addr"] + tables["sh_size"]
        owners = np.flatnonzero(content[entries - frames["sh_addr"] + 16] > 0)
        fields = entries[owners] + 17
        values = words(fields)
        addresses = np.where((start <= values) & (values < end), values, values + fields)
        order = np.argsort(addresses)
        order = order[(start <= addresses[order]) & (addresses[order] < end)]
        sizes[owners[order]] += np.diff(addresses[order], append=end)
    return dict(zip(functions.tolist(), sizes.tolist(), strict=True))
