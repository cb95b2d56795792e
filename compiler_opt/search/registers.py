"""Another order of register allocation in one function, as a kind of change.

Clang asks for the order in all functions of a module or in none, and its own order cannot be given
as an answer. So a module opens the channel only once the best orders found for its functions
together beat clang's. From then on, each function improves by itself.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import ClassVar, NamedTuple, cast

import numpy as np

from compiler_opt.build.build import Build
from compiler_opt.clang import allocation_order
from compiler_opt.clang.allocation_order import FORMULAS, MOVE_SIZES
from compiler_opt.policy.notes import ORDER, Choice
from compiler_opt.policy.policy import Policy
from compiler_opt.search.arms import ArmChange, ArmProposer
from compiler_opt.search.change import Change, Winner
from compiler_opt.search.functions import FunctionIndex

_DISTINCT_MOVES = 20_000
_FIRST_FORMULA = (0,)


@dataclasses.dataclass(frozen=True)
class OrderChange(ArmChange):
    is_exclusive: ClassVar[bool] = True
    only_themselves: ClassVar[bool] = True

    # By function key.
    orders: Mapping[str, Sequence[int]]
    # The modules in which it opens the channel.
    opens: tuple[str, ...]

    @property
    def choices(self) -> list[Choice]:
        return [(key, ORDER) for key in self.orders]

    @classmethod
    def apply(cls, changes: Sequence["OrderChange"], policy: Policy, base: Build) -> Policy:
        orders, options = dict(policy.exceptions.orders), dict(policy.exceptions.options)
        for change in changes:
            orders.update(change.orders)
        for modules in {id(change.opens): change.opens for change in changes}.values():
            for name in modules:
                options[name] = tuple(sorted({*options.get(name, ()), allocation_order.OPTION}))
        orders = {key: order for key, order in orders.items() if order != _FIRST_FORMULA}
        return policy.with_exceptions(orders=orders, options=options)


class _Tried(NamedTuple):
    change: OrderChange
    saved: float


class OrderProposer(ArmProposer):
    """Tries each formula, and random moves on top of a function's best order so far."""

    name = "registers"
    kind: ClassVar[type[Change]] = OrderChange

    def __init__(self, index: FunctionIndex) -> None:
        moves = [f"move {size}" for size in range(MOVE_SIZES)]
        super().__init__([*map(str, FORMULAS), *moves], repeatable=MOVE_SIZES)
        self._index = index
        # For the folds whose modules have yet to open the channel, by their functions.
        self._best: dict[frozenset[int], _Tried] = {}

    def propose(
        self, base: Build, rng: np.random.Generator, taken: Sequence[Change] = ()
    ) -> list[OrderChange]:
        stored, changes = base.policy.exceptions, []
        closed = {
            function: modules
            for modules, functions in self._index.module_groups(base).items()
            if not all(allocation_order.OPTION in stored.options.get(m, ()) for m in modules)
            for function in functions
        }
        folds = self._index.folds(base, taken)
        arms = self.pull([min(fold.functions) for fold in folds], rng)
        draws = rng.integers(_DISTINCT_MOVES, size=len(folds)).tolist()
        for fold, arm, draw in zip(folds, arms, draws, strict=True):
            keys, opens = self._index.keys_of(fold.functions), closed.get(min(fold.functions), ())
            order: Sequence[int] = (arm,)
            if arm >= len(FORMULAS):
                best = self._best.get(fold.functions) if opens else None
                order = (best.change.orders if best else stored.orders).get(keys[0], _FIRST_FORMULA)
                order = (*order, MOVE_SIZES * draw + arm - len(FORMULAS))
            where = (fold.functions, frozenset[int](), arm, fold.size)
            changes.append(OrderChange(*where, dict.fromkeys(keys, order), opens))
        return changes

    def record(self, change: OrderChange, saved: float) -> None:
        best, gained = self._best.get(change.functions), saved
        if change.opens:
            # Another size shows that another kind has changed the function since.
            is_known = best and best.change.size == change.size
            if best and is_known:
                gained = saved - max(best.saved, -change.size)
            if not is_known or gained > 0:
                self._best[change.functions] = _Tried(change, saved)
        super().record(change, gained)

    def to_confirm(self, winners: Sequence[Winner], base: Build) -> Sequence[Winner]:
        closed = {cast(OrderChange, winner.change).opens for winner in winners} - {()}
        found = [winner for winner in winners if not cast(OrderChange, winner.change).opens]
        if not closed:
            return found
        groups: dict[tuple[str, ...], list[_Tried]] = {modules: [] for modules in closed}
        for fold in self._index.folds(base):
            if (best := self._best.get(fold.functions)) and best.change.opens in groups:
                groups[best.change.opens].append(best)
        for modules, group in groups.items():
            if (saved := sum(each.saved for each in group)) >= 1:
                functions = frozenset[int]().union(*(each.change.functions for each in group))
                orders = {key: o for each in group for key, o in each.change.orders.items()}
                whole = OrderChange(functions, frozenset(), 0, 0, orders, modules)
                found.append(Winner(whole, saved))
        return found
