"""Recognizes a call site from one compile to the next.

Clang names neither caller nor callee when it asks, so a site is known by a hash of its features:

    key = sum(feature * multiplier(level, feature's name)) modulo 2**64

Coarser levels leave out more features and so match more sites. None counts the module's functions
or calls, so a key survives edits elsewhere in the file. Policy directories store these keys: to
change them is to change that format.
"""

import enum
import functools
from collections.abc import Sequence

import numpy as np

from compiler_opt.policy.overrides import multipliers


class KeyLevel(enum.IntEnum):
    CALLEE = 0  # The callee's body, given this site's arguments.
    SITE = 1  # Also where the caller stands in the call graph.
    EXACT = 2  # Also what inlining itself changes: the caller's size and the callee's uses.


@functools.cache
def _multipliers(names: tuple[str, ...]) -> np.ndarray:
    table = np.array([multipliers(name) for name in names], np.uint64)
    return table.view(np.int64).reshape(len(names), len(KeyLevel))


def keys(names: Sequence[str], features: np.ndarray) -> np.ndarray:
    """A row per site and a column per level: sum(feature * its multiplier) modulo 2**64."""
    return features @ _multipliers(tuple(names))
