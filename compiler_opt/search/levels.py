"""Compiling one function of an -Oz module as -Os does, as a kind of change."""

import collections
import dataclasses
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from compiler_opt.build.build import Build
from compiler_opt.clang import function_level
from compiler_opt.policy.notes import Choice
from compiler_opt.policy.policy import Policy
from compiler_opt.search.change import Change, Proposer
from compiler_opt.search.credit import Reach
from compiler_opt.search.functions import FunctionIndex

# Each function takes a few words of the command, and Linux allows 2 MB for them all.
_OPTION_BYTES_PER_MODULE = 500_000
_BYTES_AROUND_OPTION = 60


@dataclasses.dataclass(frozen=True)
class LevelChange(Change):
    # Each module that has one of the functions, and the option for that.
    options: tuple[tuple[str, str], ...]
    # If not, they go back to -Oz.
    is_added: bool
    size: int

    @property
    def choices(self) -> list[Choice]:
        return list(self.options) if self.is_added else []

    @classmethod
    def apply(cls, changes: Sequence["LevelChange"], policy: Policy, base: Build) -> Policy:
        options: dict[str, set[str]] = collections.defaultdict(set)
        options.update((name, set(each)) for name, each in policy.exceptions.options.items())
        for change in changes:
            for module, option in change.options:
                (options[module].add if change.is_added else options[module].discard)(option)
        kept = {name: tuple(sorted(each)) for name, each in options.items() if each}
        return policy.with_exceptions(options=kept)

    @classmethod
    def trace(cls, changes: Sequence["LevelChange"], base: Build, build: Build) -> list[Reach]:
        """Inlining depends on the caller's level. So a vanished function is its callers' gain."""
        return [Reach((), (), build.layout.keys() & change.functions) for change in changes]


class LevelProposer(Proposer):
    """Gives each function the other level once, and again whenever another kind has changed it."""

    name = "levels"
    kind: ClassVar[type[Change]] = LevelChange

    def __init__(self, index: FunctionIndex, plain: Build) -> None:
        self._index = index
        self._at_oz = {each.module.name for each in plain.compiles if each.level == "-Oz"}
        # Folds, each with a size at which it is known how the other level does.
        self._known: set[tuple[frozenset[int], int]] = set()

    def propose(
        self, base: Build, rng: np.random.Generator, taken: Sequence[Change] = ()
    ) -> list[LevelChange]:
        stored = {name: set(each) for name, each in base.policy.exceptions.options.items()}
        used = collections.Counter({name: _bytes(*each) for name, each in stored.items()})
        changes = []
        for fold in sorted(self._index.folds(base, taken), key=lambda fold: -fold.size):
            options = tuple(
                (module, function_level.option(self._index.symbols[function]))
                for function in sorted(fold.functions)
                for module in self._index.modules[function]
            )
            if (fold.functions, fold.size) in self._known or not all(
                module in self._at_oz
                and used[module] < _OPTION_BYTES_PER_MODULE
                and function_level.symbol_in(option)
                for module, option in options
            ):
                continue
            self._known.add((fold.functions, fold.size))
            is_added = options[0][1] not in stored.get(options[0][0], ())
            for module, option in options:
                used[module] += is_added * _bytes(option)
            changes.append(LevelChange(fold.functions, frozenset(), options, is_added, fold.size))
        return changes

    def record(self, change: LevelChange, saved: float) -> None:
        if saved > 0:
            self._known.add((change.functions, change.size - round(saved)))


def _bytes(*options: str) -> int:
    return sum(len(option) + _BYTES_AROUND_OPTION for option in options)
