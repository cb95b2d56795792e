"""An LLVM option, as a kind of change. It holds in one module, or else in the whole program."""

import dataclasses
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from compiler_opt.build.build import Build
from compiler_opt.link.image import module_id
from compiler_opt.policy.policy import Policy
from compiler_opt.search.arms import ArmChange, ArmProposer, set_entry
from compiler_opt.search.change import Change, all_functions
from compiler_opt.search.functions import FunctionIndex


@dataclasses.dataclass(frozen=True)
class OptionChange(ArmChange):
    only_themselves: ClassVar[bool] = True

    modules: tuple[str, ...]
    option: str
    # If not, it is taken away.
    is_added: bool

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
            size = sum(each.size for each in {base.layout.get(f) for f in functions} if each)
            option, old = self.arms[arm], base.policy.exceptions.options.get(modules[0], ())
            where = (frozenset(functions), frozenset[int](), arm, size)
            changes.append(OptionChange(*where, modules, option, option not in old))
        return changes
