"""Skipping a pass in one function, as a kind of change. A pass that shrinks most grows some.

The middle end's passes and the back end's get separate trials, since the latter's cost half.
"""

import collections
import dataclasses
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from compiler_opt.build.build import Build
from compiler_opt.clang import passes
from compiler_opt.policy.notes import Choice
from compiler_opt.policy.policy import Policy
from compiler_opt.search.arms import ArmChange, ArmProposer, set_entry
from compiler_opt.search.change import Change, all_functions
from compiler_opt.search.functions import FunctionIndex, private_callees

# All skipped runs go in one argument, which holds about 9,000, and LLVM scans it for each pass.
_CHANGES_PER_MODULE = 1500
# In the middle end a few skips in a hundred shift the numbers, and each of those costs a compile.
_EARLY_CHANGES_PER_MODULE = 60


@dataclasses.dataclass(frozen=True)
class SkipChange(ArmChange):
    # The functions that go without the pass, by their keys.
    keys: tuple[str, ...]
    skip: str
    # If not, they get the pass back.
    is_added: bool

    @property
    def choices(self) -> list[Choice]:
        return [(key, self.skip) for key in self.keys if self.is_added]

    @classmethod
    def apply(cls, changes: Sequence["SkipChange"], policy: Policy, base: Build) -> Policy:
        skips = dict(policy.exceptions.skips)
        for change in changes:
            for key in change.keys:
                set_entry(skips, key, change.skip, change.is_added)
        return policy.with_exceptions(skips=skips)


class BackEndSkipChange(SkipChange):
    only_themselves: ClassVar[bool] = True


class SkipProposer(ArmProposer):
    name = "passes"
    kind: ClassVar[type[Change]] = SkipChange

    def __init__(self, index: FunctionIndex) -> None:
        super().__init__(passes.IN_MIDDLE_END)
        self._index = index

    def propose(
        self, base: Build, rng: np.random.Generator, taken: Sequence[Change] = ()
    ) -> list[SkipChange]:
        """Some runs of a pass come before inlining, so a function's private callees skip it too."""
        inside = collections.defaultdict(list)
        for callee, holder in private_callees(base):
            inside[holder].append(callee)
        used, places = set(all_functions(taken)), []
        for fold in self._index.some_folds(base, taken, rng, _EARLY_CHANGES_PER_MODULE):
            functions = [*fold.functions, *(f for each in fold.functions for f in inside[each])]
            if used.isdisjoint(reached := frozenset(base.graph.holders(functions))):
                used |= reached
                places.append((fold, functions, reached))
        arms = self.pull([min(fold.functions) for fold, _, _ in places], rng)
        changes = []
        for (fold, functions, reached), arm in zip(places, arms, strict=True):
            own = base.policy.exceptions.skips.get(self._index.keys[functions[0]], ())
            what = (self._index.keys_of(functions), self.arms[arm], self.arms[arm] not in own)
            changes.append(SkipChange(reached, frozenset(), arm, fold.size, *what))
        return changes


class BackEndSkipProposer(ArmProposer):
    name = SkipProposer.name
    kind: ClassVar[type[Change]] = BackEndSkipChange

    def __init__(self, index: FunctionIndex, target: str) -> None:
        super().__init__(passes.in_back_end(target))
        self._index = index

    def propose(
        self, base: Build, rng: np.random.Generator, taken: Sequence[Change] = ()
    ) -> list[SkipChange]:
        folds = self._index.some_folds(base, taken, rng, _CHANGES_PER_MODULE)
        changes: list[SkipChange] = []
        arms = self.pull([min(fold.functions) for fold in folds], rng)
        for fold, arm in zip(folds, arms, strict=True):
            keys, skip = self._index.keys_of(fold.functions), self.arms[arm]
            what = (keys, skip, skip not in base.policy.exceptions.skips.get(keys[0], ()))
            changes.append(BackEndSkipChange(fold.functions, frozenset(), arm, fold.size, *what))
        return changes
