"""Recognizes a call site from one compile to the next.

Clang names neither caller nor callee when it asks, so a site is known by a hash of its features:

    key = sum(feature * multiplier(grain, feature's name)) modulo 2**64

Coarser grains leave out more features and so match more sites. None counts the module's functions
or calls, so a key survives edits elsewhere in the file. Policy directories store these keys: to
change them is to change that format.
"""

import enum
import hashlib
from collections.abc import Mapping, Sequence

import numpy as np

from compiler_opt.clang.channel import DEFAULT, OVERWRITTEN_FEATURE, Advisor


class Grain(enum.IntEnum):
    CALLEE = 0  # The callee's body, given this site's arguments.
    SITE = 1  # Also where the caller stands in the call graph.
    EXACT = 2  # Also what inlining itself changes: the caller's size and the callee's uses.


_NEVER = {"node_count", "edge_count", DEFAULT, OVERWRITTEN_FEATURE}
_CHANGING = {"callee_users", "caller_basic_block_count", "caller_conditionally_executed_blocks"}
_CALLER = {"callsite_height", "caller_users", "is_caller_avail_external"}
_LEFT_OUT = {
    Grain.CALLEE: _NEVER | _CHANGING | _CALLER,
    Grain.SITE: _NEVER | _CHANGING,
    Grain.EXACT: _NEVER,
}

# Answers by key. Keys of different grains do not collide.
Overrides = Mapping[int, bool]


def _multipliers(names: Sequence[str]) -> np.ndarray:
    digests = b"".join(
        bytes(8)
        if name in _LEFT_OUT[grain]
        else hashlib.blake2b(f"{grain.name} {name}".encode(), digest_size=8).digest()
        for name in names
        for grain in Grain
    )
    return np.frombuffer(digests, "<i8").reshape(len(names), len(Grain))


def keys(names: Sequence[str], features: np.ndarray) -> np.ndarray:
    """A row per site and a column per grain: sum(feature * its multiplier) modulo 2**64."""
    return features @ _multipliers(names)


def overridden(advise: Advisor, names: list[str], overrides: Overrides) -> Advisor:
    """Answers as the finest key in `overrides` says, and otherwise as `advise` does."""
    finest_first = np.ascontiguousarray(_multipliers(names).T[::-1])

    def advise_with_overrides(observation: bytes) -> bool:
        for key in finest_first.dot(np.frombuffer(observation, np.int64)).tolist():
            if key in overrides:
                return overrides[key]
        return advise(observation)

    return advise_with_overrides
