"""Applies answers that are stored by site key. `sites` explains the keys."""

from _blake2 import blake2b
from _collections_abc import Mapping, Sequence
from operator import mul

from compiler_opt.clang.channel import DEFAULT, OVERWRITTEN_FEATURE, Advisor

# Answers by key. Keys of different levels do not collide.
Overrides = Mapping[int, bool]

_NEVER = {"node_count", "edge_count", DEFAULT, OVERWRITTEN_FEATURE}
_CHANGING = {"callee_users", "caller_basic_block_count", "caller_conditionally_executed_blocks"}
_CALLER = {"callsite_height", "caller_users", "is_caller_avail_external"}
_LEFT_OUT = {"CALLEE": _NEVER | _CHANGING | _CALLER, "SITE": _NEVER | _CHANGING, "EXACT": _NEVER}

# Holds a sum of 65,536 products of two 64-bit numbers.
_LANE_BITS = 144
_SIGN = 2**63
_MASK = 2**64 - 1


def multipliers(name: str) -> list[int]:
    """A feature's unsigned multiplier for each key level, coarsest first."""
    return [
        0
        if name in left_out
        else int.from_bytes(blake2b(f"{level} {name}".encode(), digest_size=8).digest(), "little")
        for level, left_out in _LEFT_OUT.items()
    ]


def overridden(advise: Advisor, names: Sequence[str], overrides: Overrides) -> Advisor:
    """Answers as the finest key in `overrides` says, and otherwise as `advise` does."""
    # Each level has a lane of one long integer, so that one pass over the features gives all keys.
    shifts = [_LANE_BITS * level for level in range(len(_LEFT_OUT))]
    packed = [sum(map(int.__lshift__, multipliers(name), shifts)) for name in names]
    finest_first = shifts[::-1]

    def advise_with_overrides(observation: bytes) -> bool:
        values = memoryview(observation).cast("Q").tolist()
        # Most features are zero, and adding long integers is what takes the time.
        lanes = sum(filter(None, map(mul, values, packed)))
        for shift in finest_first:
            key = ((lanes >> shift & _MASK) ^ _SIGN) - _SIGN
            if key in overrides:
                return overrides[key]
        return advise(observation)

    return advise_with_overrides
