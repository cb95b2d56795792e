"""Where each function lies in a linked image, and how many bytes it takes there."""

import collections
import hashlib
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from compiler_opt.clang.toolchain import Toolchain
from compiler_opt.link import sizes
from compiler_opt.link.elf import elf, outlined, unwind
from compiler_opt.link.formats import Format
from compiler_opt.process.cancellation import CancellationManager

_CODE_SYMBOL = re.compile(rb"^([0-9a-f]+) ([0-9a-f]+) [tTwW] (.+)$", re.MULTILINE)


class Placement(NamedTuple):
    """Functions that the linker folded, and aliases, have the same address."""

    address: int
    size: int


# By symbol id.
Layout = dict[int, Placement]


def symbol_id(symbol: bytes) -> int:
    return int.from_bytes(hashlib.blake2b(symbol, digest_size=8).digest(), "little", signed=True)


def read_layout(
    manager: CancellationManager,
    toolchain: Toolchain,
    image: Path,
    tables: Mapping[bytes, int] | None = None,
) -> Layout:
    """Each function's code, unwind entry, exception table, share of outlined code, and `tables`.

    Static functions of the same name count as one. The layout is empty if the image gives no sizes
    per function, as with Mach-O, COFF or an image without symbols.
    """
    if (kind := Format.of_file(image)) in (Format.MACH_O, Format.COFF):
        return {}
    table = manager.run([toolchain.llvm_nm, "--print-size", "--no-sort", "--defined-only", image])
    symbols = [
        (symbol, int(address, 16), int(size, 16))
        for address, size, symbol in _CODE_SYMBOL.findall(table)
        if int(size, 16)
    ]
    extra = _bytes_beyond_code(image, symbols) if kind is Format.ELF else {}
    in_tables = {at: tables[name] for name, at, _ in symbols if tables and name in tables}
    layout: Layout = {}
    for symbol, address, size in symbols:
        if symbol.startswith(outlined.PREFIX):
            continue
        function, size = symbol_id(symbol), size + extra.get(address, 0) + in_tables.get(address, 0)
        if function not in layout:
            layout[function] = Placement(address, size)
        elif layout[function].address != address:
            layout[function] = Placement(layout[function].address, layout[function].size + size)
    return layout


def _bytes_beyond_code(path: Path, symbols: Sequence[tuple[bytes, int, int]]) -> dict[int, int]:
    """By function address: its unwind data and its share of outlined code."""
    with path.open("rb") as stream:
        image = elf.Elf(stream)
        extra = collections.Counter(unwind.bytes_by_address(image))
        moved = {at: n + extra[at] for name, at, n in symbols if name.startswith(outlined.PREFIX)}
        extra.update(outlined.shares(image, moved, {address for _, address, _ in symbols}))
    return extra


def module_id(name: str) -> int:
    """The id of a whole module in a layout. It is no symbol's, since no symbol has a NUL."""
    return symbol_id(b"\0" + os.fsencode(name))


def module_layout(
    manager: CancellationManager, toolchain: Toolchain, objects: Mapping[str, bytes]
) -> Layout:
    """For an image without a layout: each module counts as one function of its object's size."""
    measured = sizes.of_objects(manager, toolchain, objects.values())
    return {
        module_id(name): Placement(number, size.total)
        for number, (name, size) in enumerate(zip(objects, measured, strict=True))
    }


def merge(layouts: Sequence[Layout]) -> Layout:
    """The layout of several images as one, in which a function takes the sum of its copies.

    Functions get the same made-up address if they are folded together in all images. Where they are
    folded in only some, they split that copy's size equally, so that no byte counts twice.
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
