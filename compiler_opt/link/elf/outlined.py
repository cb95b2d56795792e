"""Charges outlined code to the functions that it was taken from.

At -Oz on ARM, AArch64 and RISC-V, clang moves repeated instructions into functions of their own.
That includes the copies that inlining made, so inlining would seem free if they were not charged.
"""

import collections
from collections.abc import Callable, Collection, Mapping

import numpy as np

from compiler_opt.link.elf import elf

PREFIX = b"OUTLINED_FUNCTION_"

# A decoder takes the 32 bits at each even address, and the 32 bits after those. For each kind of
# branch, it gives a mask of the addresses that hold one, and the distances that they jump.
_Branches = list[tuple[np.ndarray, np.ndarray]]


def _bits(words: np.ndarray, *fields: tuple[int, int, int]) -> np.ndarray:
    """Gathers a signed number. A field is its place, its width and its place in the number."""
    number = sum((words >> place & (1 << width) - 1) << to for place, width, to in fields)
    sign = 1 << max(to + width for _, width, to in fields) - 1
    return (np.asarray(number) ^ sign) - sign


def _aarch64(words: np.ndarray, _: np.ndarray) -> _Branches:
    return [(words & 0x7C000000 == 0x14000000, _bits(words, (0, 26, 2)))]  # b, bl


def _arm(words: np.ndarray, _: np.ndarray) -> _Branches:
    # Thumb stores two bits of the distance inverted, unless it is negative.
    plain = np.where(words & 0x400, words, words ^ 0x28000000)
    thumb = _bits(plain, (16, 11, 1), (0, 10, 12), (27, 1, 22), (29, 1, 23), (10, 1, 24))
    return [
        (words & 0x9000F800 == 0x9000F000, thumb + 4),  # b.w, bl
        (words & 0xFE000000 == 0xEA000000, _bits(words, (0, 24, 2)) + 8),  # b, bl
    ]


def _risc_v(words: np.ndarray, following: np.ndarray) -> _Branches:
    far = _bits(words, (12, 20, 12)) + _bits(following, (20, 12, 0))
    near = _bits(words, (21, 10, 1), (20, 1, 11), (12, 8, 12), (31, 1, 20))
    short = _bits(
        words,
        *((3, 3, 1), (11, 1, 4), (2, 1, 5), (7, 1, 6)),
        *((6, 1, 7), (9, 2, 8), (8, 1, 10), (12, 1, 11)),
    )
    return [
        ((words & 0x7F == 0x17) & (following & 0x7F == 0x67), far),  # auipc and jalr
        (words & 0x7F == 0x6F, near),  # jal
        (words & 0xE003 == 0xA001, short),  # c.j
    ]


_DECODERS: dict[str, Callable[[np.ndarray, np.ndarray], _Branches]] = {
    "EM_AARCH64": _aarch64,
    "EM_ARM": _arm,
    "EM_RISCV": _risc_v,
}
# Halfwords decoded at once, which bounds the memory for a large image.
_PIECE = 1 << 18


def shares(image: elf.Elf, outlined: Mapping[int, int], starts: Collection[int]) -> dict[int, int]:
    """Bytes by function address: for each call, the callee's size over its number of calls.

    `outlined` has sizes by address. `starts` are the addresses of all functions.
    """
    if not outlined or image.machine not in _DECODERS:
        return {}
    calls = _calls(image, list(outlined))
    counts = collections.Counter(target for _, target in calls)
    ordered = np.array(sorted(starts), np.uint64)
    sites = np.array([site for site, _ in calls], np.uint64)
    callers = ordered[np.searchsorted(ordered, sites, side="right") - 1]
    charged: dict[int, float] = collections.defaultdict(float)
    for caller, (_, target) in zip(callers.tolist(), calls, strict=True):
        charged[caller] += outlined[target] / counts[target]
    return {caller: round(amount) for caller, amount in charged.items()}


def _calls(image: elf.Elf, targets: list[int]) -> list[tuple[int, int]]:
    """The address of each branch to one of `targets`, with that target.

    Every even address is decoded. Bits that are no branch hardly ever look like one to a target.
    """
    calls: list[tuple[int, int]] = []
    wanted = np.array(targets, np.uint64)
    for index, section in enumerate(image.sections):
        if not section.is_code or section.type == elf.NOBITS:
            continue
        halves = np.frombuffer(image.data(index) + bytes(6), "<u2", section.size // 2 + 3)
        for start in range(0, len(halves) - 3, _PIECE):
            piece = halves[start : start + _PIECE + 3].astype(np.int64)
            words = piece[:-1] | piece[1:] << 16
            for found, distances in _DECODERS[image.machine](words[:-2], words[2:]):
                offsets = 2 * (start + np.flatnonzero(found))
                sites = offsets.astype(np.uint64) + np.uint64(section.address)
                ends = sites + distances[found].astype(np.uint64)
                hits = np.isin(ends, wanted)
                calls += zip(sites[hits].tolist(), ends[hits].tolist(), strict=True)
    return calls
