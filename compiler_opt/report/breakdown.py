"""Where two sets of linked images differ: by section, and by function."""

import collections
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from compiler_opt.clang.toolchain import Toolchain
from compiler_opt.link.elf import elf
from compiler_opt.link.formats import Format
from compiler_opt.link.image import symbol_id
from compiler_opt.process.cancellation import CancellationManager
from compiler_opt.report.origins import Origins

_NM_FLAGS = ("--print-size", "--no-sort", "--defined-only")
_NAME_LENGTH = 1000
_FUNCTION = re.compile(rb"([0-9a-f]+) (0*[1-9a-f][0-9a-f]*) [tTW] (.+)")


class FunctionChange(NamedTuple):
    name: str
    # Empty if no object names it, as for code that the compiler or the linker makes up.
    source: str
    # How many other functions share code with it, on either side. The sizes cover them all.
    folded_with: int
    baseline_bytes: int
    policy_bytes: int


def growth(row: dict[str, Any]) -> int:
    return row["policy_bytes"] - row["baseline_bytes"]


def extremes(rows: Sequence[dict[str, Any]], count: int) -> dict[str, list[dict[str, Any]]]:
    """The `count` rows that shrank most and those that grew most, the largest change first."""
    ranked = sorted(rows, key=lambda row: (-abs(growth(row)), row["name"]))
    return {
        "shrank": [row for row in ranked if growth(row) < 0][:count],
        "grew": [row for row in ranked if growth(row) > 0][:count],
    }


def sections(images: Sequence[Path]) -> collections.Counter[str]:
    """Bytes by name, for the ELF sections that llvm-size counts as text or data."""
    found: collections.Counter[str] = collections.Counter()
    for image in images:
        if Format.of_file(image) is Format.ELF:
            with image.open("rb") as stream:
                for section in elf.Elf(stream).sections:
                    is_bss = section.type == elf.NOBITS and section.is_writable
                    if section.is_loaded and not is_bss:
                        found[section.name] += section.size
    return +found


def functions(
    manager: CancellationManager,
    toolchain: Toolchain,
    baseline: Sequence[Path],
    policy: Sequence[Path],
    origins: Origins,
    count: int,
) -> list[FunctionChange]:
    """The functions whose code differs. Of more than `count`, those whose size changed most.

    Functions that share an address on either side make one entry. Its bytes then count once, and
    no function seems to grow only because the one that it was folded into is gone.
    """
    with manager.scratch_folder() as folder:
        # A large program has gigabytes of demangled names, so they stay on disk.
        tables = [folder / str(number) for number in range(len(baseline) + len(policy))]
        for image, table in zip([*baseline, *policy], tables, strict=True):
            for path, more in ((table, ["--demangle"]), (table.with_suffix(".raw"), [])):
                command: list[str | Path] = [toolchain.llvm_nm, *_NM_FLAGS, *more, image]
                with path.open("wb") as stream, manager.start(command, stdout=stream) as process:
                    process.wait()
        rows = np.fromiter(
            ((*numbers, symbol_id(name)) for *numbers, name in _symbols(tables)), (np.int64, 4)
        )
        raw = _symbols([table.with_suffix(".raw") for table in tables])
        symbols = [symbol_id(name.partition(b".llvm.")[0]) for *_, name in raw]
        if not len(rows):
            return []
        images, _, sizes, ids = rows.T
        _, names = np.unique(ids, return_inverse=True)
        _, first, places = np.unique(rows[:, :2], axis=0, return_index=True, return_inverse=True)
        groups = connected(names, places)
        totals = np.zeros((groups.max() + 1, 2), np.int64)
        sides = (images[first] >= len(baseline)).astype(int)
        np.add.at(totals, (groups[first], sides), sizes[first])
        change = totals[:, 1] - totals[:, 0]
        differs = change != 0
        differs[groups[[symbol in origins.altered for symbol in symbols]]] = True
        order = np.argsort(-np.abs(change), kind="stable")
        members: dict[int, dict[bytes, int]] = {each: {} for each in order[differs[order]][:count]}
        sources = {}
        for group, symbol, (*_, size, name) in zip(groups, symbols, _symbols(tables), strict=True):
            if group in members:
                name = name[:_NAME_LENGTH]
                members[group][name] = max(size, members[group].get(name, 0))
                sources[name] = origins.sources.get(symbol, "")
    return [
        FunctionChange(
            title.decode(errors="backslashreplace"),
            sources[title],
            len(found) - 1,
            *totals[group].tolist(),
        )
        for group, found in members.items()
        for title in [_title(found)]
    ]


def connected(names: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Labels each row with the lowest name that it reaches through shared names and places."""
    labels = names
    while True:
        before = labels
        for keys in (places, names):
            lowest = np.full(keys.max() + 1, names.max())
            np.minimum.at(lowest, keys, labels)
            labels = lowest[keys]
        if np.array_equal(before, labels):
            return labels


def _symbols(tables: Sequence[Path]) -> Iterator[tuple[int, int, int, bytes]]:
    """Each function's image, address, size and name."""
    for number, table in enumerate(tables):
        with table.open("rb") as lines:
            for match in filter(None, map(_FUNCTION.match, lines)):
                # A kernel's addresses have the top bit set, which int64 cannot hold.
                yield number, int(match[1], 16) % 2**63, int(match[2], 16), match[3]


def _title(sizes: dict[bytes, int]) -> bytes:
    """The largest function of a group, and among equals the easiest to read."""
    return min(sizes, key=lambda name: (-sizes[name], len(name), name))
