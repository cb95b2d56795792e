"""Where each function lies in a linked image, and how many bytes it takes there."""

import collections
import hashlib
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from compiler_opt.clang import unwind
from compiler_opt.clang.toolchain import Toolchain
from compiler_opt.process.cancellation import CancellationManager

WASM_MAGIC = b"\0asm"

_CODE_SYMBOL = re.compile(rb"^([0-9a-f]+) ([0-9a-f]+) [tTwW] (.+)$", re.MULTILINE)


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
    with image.open("rb") as stream:
        extra = {} if stream.read(4) == WASM_MAGIC else unwind.bytes_by_address(image)
    layout: Layout = {}
    for address_text, size_text, symbol in _CODE_SYMBOL.findall(table):
        address, size, function = int(address_text, 16), int(size_text, 16), symbol_id(symbol)
        if size == 0:
            continue
        size += extra.get(address, 0)
        if function not in layout:
            layout[function] = Placement(address, size)
        elif layout[function].address != address:
            layout[function] = Placement(layout[function].address, layout[function].size + size)
    return layout


def merge(layouts: Sequence[Layout]) -> Layout:
    """The layout of several images as one, in which a function takes the sum of its copies.

    Functions share a made-up address if they lie together in all images. A copy that is shared
    in only some is split equally, so that no byte counts twice.
    """
    if len(layouts) == 1:
        return layouts[0]
    copies: dict[int, list[tuple[int, Placement]]] = collections.defaultdict(list)
    for number, layout in enumerate(layouts):
        for function, placement in layout.items():
            copies[function].append((number, placement))
    classes = dict.fromkeys(map(tuple, copies.values()))
    sharers = collections.Counter(copy for held in classes for copy in held)
    merged = {
        held: Placement(address, sum(copy[1].size // sharers[copy] for copy in held))
        for address, held in enumerate(classes)
    }
    return {function: merged[tuple(held)] for function, held in copies.items()}
