"""The order in which a function's values get registers, as answers on MLGO's priority channel.

Any order gives correct code. The values that come first get the registers with short encodings,
and the order also decides how many registers the function must save.

An order is a few whole numbers. The first picks a formula, and each further one moves some values
to random places. Policies store these, so to change their meaning is to change that format.

The launcher imports this, so it stays clear of slow imports.
"""

from _collections_abc import Callable, Sequence
from _struct import Struct
from math import log

# Turns the channel on. Clang then asks in every function of the module.
OPTION = "-regalloc-enable-priority-advisor=release"
FEATURES = ["li_size", "stage", "weight"]
# The exponents of a value's lifetime and of its spill weight, which is its uses per lifetime.
FORMULAS = (
    *((1, 1), (1, 0), (0, 0), (0, 1), (-1, 0), (1, 2)),
    *((2, 1), (1, -1), (0, -1), (-1, -1), (-1, 1), (1, 4)),
)
# A move takes a half, a quarter and so on of the values, by its remainder.
MOVE_SIZES = 5

_QUESTION, _ANSWER = Struct("=qqf"), Struct("=f")
# The stage of a value that got no register, and waits until all others have had their turn.
_TO_BE_SPLIT = 2
# Clang cuts the answer to a whole number, and a float has 24 bits.
_MIDDLE, _SCALE = 2**23, 2**15
_MAX_WEIGHT, _MIN_WEIGHT = 1e3, 1e-6
# A moved value gets the score of a made-up one, whose logarithms lie in these ranges.
_LOG_SIZES, _LOG_WEIGHTS = (2.0, 7.0), (-8.0, 5.0)
_MASK = 2**64 - 1


def options(base: str) -> list[str]:
    """Beside `OPTION`. The inliner is done by then, so both can use the same pipes."""
    return [f"-regalloc-priority-interactive-channel-base={base}"]


def advisor(order: Sequence[int]) -> Callable[[bytes], bytes]:
    """Answers the questions about one function."""
    formula, *moves = order or (0,)
    by_size, by_weight = FORMULAS[formula % len(FORMULAS)]

    def advise(question: bytes) -> bytes:
        size, stage, weight = _QUESTION.unpack(question)
        if stage == _TO_BE_SPLIT:
            return _ANSWER.pack(min(size, _MIDDLE // 4))
        weight = min(_MAX_WEIGHT, max(_MIN_WEIGHT, weight))
        score = by_size * log(size + 1) + by_weight * log(weight)
        for move in moves:
            bits = _mixed(size + (int(weight * 2**20) << 20) + (move << 44))
            if not bits % (2 << move % MOVE_SIZES):
                score = by_size * _within(_LOG_SIZES, bits >> 16)
                score += by_weight * _within(_LOG_WEIGHTS, bits >> 32)
                score += _within((-0.5, 1.0), bits >> 48)
        return _ANSWER.pack(int(_MIDDLE + _SCALE * score))

    return advise


def _mixed(bits: int) -> int:
    """A hash that is the same in every Python."""
    for _ in range(2):
        bits = (bits ^ bits >> 31) * 0x9E3779B97F4A7C15 & _MASK
    return bits ^ bits >> 32


def _within(start_and_width: tuple[float, float], bits: int) -> float:
    return start_and_width[0] + start_and_width[1] * (bits & 0xFFFF) / 0x10000
