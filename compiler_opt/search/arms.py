"""Decides which option, pass or order to try where: a bandit with one arm for each.

An arm's rate is the bytes that it has saved per byte of code that it was tried on. Each function
or module gets the arm with the best rate among those that it has had least often.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from compiler_opt.clang.size_options import name_of
from compiler_opt.search.change import MOST_SAVED, Change, Proposer

# An arm starts out as if it had been tried on this many bytes. The first is expected to save this
# part of them, and each later one less.
_PRIOR_BYTES, _PRIOR_RATE, _PRIOR_HALVING = 20_000, 0.003, 8
# What the log of a rate loses per earlier try in the same place, and its noise.
_PER_TRY, _NOISE = 6, 0.4


@dataclasses.dataclass(frozen=True)
class ArmChange(Change):
    arm: int
    # The bytes of code that it is tried on.
    size: int


def set_entry(table: dict[str, Sequence[str]], name: str, entry: str, is_added: bool) -> None:
    """Adds `entry` to the sorted list of `name`, or takes it out. An option loses its old value."""
    others = [each for each in table.pop(name, ()) if name_of(each) != name_of(entry)]
    if entries := others + [entry] * is_added:
        table[name] = tuple(sorted(entries))


class ArmProposer(Proposer):
    """What the kinds share that pick from a fixed list."""

    def __init__(self, arms: Sequence[str], repeatable: int = 0) -> None:
        """`arms` are named best first. The last `repeatable` ones are new each time."""
        self.arms = list(arms)
        self._prior = _PRIOR_RATE / (1 + np.arange(len(arms)) / _PRIOR_HALVING) ** 2
        self._penalty = _PER_TRY * (np.arange(len(arms)) < len(arms) - repeatable)
        self._yields = np.zeros((2, len(arms)))
        self._tries: dict[int, np.ndarray] = {}

    def pull(self, places: Sequence[int], rng: np.random.Generator) -> list[int]:
        """An arm for each place, which is named by a symbol id."""
        if not places or not self.arms:
            return []
        rows = [self._tries.setdefault(p, np.zeros(len(self.arms), np.int32)) for p in places]
        saved, size = self._yields
        score = np.log((saved + _PRIOR_BYTES * self._prior) / (size + _PRIOR_BYTES))
        score = score - self._penalty * np.array(rows)
        chosen = np.argmax(score + rng.gumbel(scale=_NOISE, size=score.shape), axis=1).tolist()
        for row, arm in zip(rows, chosen, strict=True):
            row[arm] += 1
        return chosen

    def record(self, change: Any, saved: float) -> None:
        self._yields[:, change.arm] += min(max(saved, 0), MOST_SAVED), change.size

    def age(self, factor: float) -> None:
        """Rates stay true of the places that have yet to get an arm."""

    def to_arrays(self, prefix: str = "") -> dict[str, np.ndarray]:
        arrays = {
            "arms": np.array(self.arms),
            "yields": self._yields.copy(),
            "places": np.array(list(self._tries), np.int64),
            "tries": np.array(list(self._tries.values()), np.int32),
        }
        return {f"{prefix}{self.kind.__name__}_{key}": each for key, each in arrays.items()}

    def restore(self, arrays: Mapping[str, np.ndarray], prefix: str = "") -> None:
        """These are only a cache, which another list of arms makes useless."""
        start = f"{prefix}{self.kind.__name__}_"
        if f"{start}arms" in arrays and arrays[f"{start}arms"].tolist() == self.arms:
            self._yields = arrays[f"{start}yields"].copy()
            places, tries = arrays[f"{start}places"].tolist(), arrays[f"{start}tries"].copy()
            self._tries = dict(zip(places, tries, strict=True))
