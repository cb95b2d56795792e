"""An LLVM option, as a kind of change. It holds in one module, or else in the whole program."""

import dataclasses
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from compiler_opt.build.build import Build
from compiler_opt.clang.size_options import FEWEST_JUMPS
from compiler_opt.link.image import module_id
from compiler_opt.policy.notes import Choice
from compiler_opt.policy.policy import Policy
from compiler_opt.search.arms import ArmChange, ArmProposer, set_entry
from compiler_opt.search.change import Change, Proposer, Winner, all_functions
from compiler_opt.search.functions import FunctionIndex, size_of


@dataclasses.dataclass(frozen=True)
class OptionChange(ArmChange):
    only_themselves: ClassVar[bool] = True

    modules: tuple[str, ...]
    option: str
    # If not, it is taken away.
    is_added: bool

    @property
    def choices(self) -> list[Choice]:
        return [(module, self.option) for module in self.modules if self.is_added]

    @classmethod
    def apply(cls, changes: Sequence["OptionChange"], policy: Policy, base: Build) -> Policy:
        options = dict(policy.exceptions.options)
        for change in changes:
            for module in change.modules:
                set_entry(options, module, change.option, change.is_added)
        return policy.with_exceptions(options=options)


class OptionProposer(ArmProposer):
    name = "options"
    kind: ClassVar[type[Change]] = OptionChange

    def __init__(self, index: FunctionIndex, options: Sequence[str]) -> None:
        super().__init__(options)
        self._index = index

    def propose(
        self, base: Build, rng: np.random.Generator, taken: Sequence[Change] = ()
    ) -> list[OptionChange]:
        used, changes = all_functions(taken), []
        groups = self._index.module_groups(base)
        groups = {modules: each for modules, each in groups.items() if used.isdisjoint(each)}
        arms = self.pull([module_id(modules[0]) for modules in groups], rng)
        for (modules, functions), arm in zip(groups.items(), arms, strict=False):
            option, old = self.arms[arm], base.policy.exceptions.options.get(modules[0], ())
            where = (frozenset(functions), frozenset[int](), arm, size_of(functions, base))
            changes.append(OptionChange(*where, modules, option, option not in old))
        return changes


class BlockOrderChange(OptionChange):
    pass


class BlockOrderProposer(Proposer):
    """`FEWEST_JUMPS` pays in nearly every module, so it needs no trial before its confirmation."""

    name = OptionProposer.name
    kind: ClassVar[type[Change]] = BlockOrderChange

    def __init__(self, index: FunctionIndex) -> None:
        self._index = index
        self._has_had_turn = self._was_offered = False

    def propose(
        self, base: Build, rng: np.random.Generator, taken: Sequence[Change] = ()
    ) -> list[OptionChange]:
        self._has_had_turn = True
        return []

    def to_confirm(self, winners: Sequence[Winner], base: Build) -> Sequence[Winner]:
        if self._was_offered or not self._has_had_turn:
            return winners
        self._was_offered, stored = True, base.policy.exceptions.options
        return [
            Winner(
                BlockOrderChange(frozenset(own), frozenset(), 0, 0, names, FEWEST_JUMPS, True), 1
            )
            for names, own in self._index.module_groups(base).items()
            if FEWEST_JUMPS not in stored.get(names[0], ()) and size_of(own, base)
        ]
