"""The functions of a build in which a policy may make choices, as the linked image has them."""

import collections
import dataclasses
import os
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from compiler_opt.build.build import Build
from compiler_opt.clang.passes import function_key
from compiler_opt.link.image import Placement, module_id, symbol_id
from compiler_opt.search.change import Change, all_functions

# Modules with different options no longer fold their functions. So if more than this part of the
# code is in folds across modules, as is usual in C++, all modules get the same options.
_MOST_SHARED = 0.03


@dataclasses.dataclass(frozen=True)
class Fold:
    """Functions that share one copy in the image. They get the same choices, so that they still do.

    Most folds have just one function.
    """

    functions: frozenset[int]
    size: int


class FunctionIndex:
    """Attributes:
    symbols: each function's, by symbol id.
    keys: its name in a policy.
    modules: the names of the modules that have a body for it, in link order.
    """

    def __init__(self, build: Build) -> None:
        by_symbol = collections.defaultdict(list)
        for compiled in build.compiles:
            for symbol in compiled.functions:
                by_symbol[symbol].append(compiled.module.name)
        ids = {symbol_id(os.fsencode(symbol)): symbol for symbol in by_symbol}
        self.symbols = ids
        self.keys = {function: function_key(symbol) for function, symbol in ids.items()}
        self.modules = {function: by_symbol[symbol] for function, symbol in ids.items()}

    def folds(self, build: Build, taken: Sequence[Change] = ()) -> list[Fold]:
        """Those that no change in `taken` reaches."""
        groups: dict[Placement, list[int]] = collections.defaultdict(list)
        for function, placement in build.layout.items():
            if function in self.keys:
                groups[placement].append(function)
        used = all_functions(taken)
        return [
            Fold(frozenset(group), placement.size)
            for placement, group in groups.items()
            if used.isdisjoint(group)
        ]

    def some_folds(
        self, build: Build, taken: Sequence[Change], rng: np.random.Generator, per_module: int
    ) -> list[Fold]:
        """Large ones are likelier to be among them, and to come first."""
        folds, counts = self.folds(build, taken), collections.Counter[str]()
        scores = np.array([fold.size for fold in folds]) * rng.random(len(folds))
        chosen = []
        for fold in (folds[index] for index in np.argsort(-scores)):
            counts[module := self.modules[min(fold.functions)][0]] += 1
            if counts[module] <= per_module:
                chosen.append(fold)
        return chosen

    def module_groups(self, build: Build) -> dict[tuple[str, ...], list[int]]:
        """The modules that get the same options, and their functions."""
        owned = collections.defaultdict(list)
        for function, modules in self.modules.items():
            owned[modules[0]].append(function)  # The linker keeps the first copy.
        for compiled in build.unsized:
            if compiled.functions:
                owned[compiled.module.name].append(module_id(compiled.module.name))
        shared = sum(
            fold.size
            for fold in self.folds(build)
            if len({self.modules[function][0] for function in fold.functions}) > 1
        )
        if shared <= _MOST_SHARED * build.code_size:
            return {(module,): functions for module, functions in owned.items()}
        everywhere = tuple(each.module.name for each in build.compiles if each.functions)
        return {everywhere: [function for functions in owned.values() for function in functions]}

    def keys_of(self, functions: Iterable[int]) -> tuple[str, ...]:
        return tuple(sorted({self.keys[each] for each in functions if each in self.keys}))


def size_of(functions: Iterable[int], build: Build) -> int:
    """The bytes that they take in the image."""
    return sum(each.size for each in set(map(build.layout.get, functions)) if each)


def private_callees(build: Build) -> Iterator[tuple[int, int]]:
    """Each function that lives on only inside one other, and that other."""
    inlined_into = build.graph.inlined_into
    for callee in inlined_into.keys() - build.layout.keys():
        seen, holder = set(), callee
        while holder not in build.layout and holder not in seen:
            seen.add(holder)
            if len(callers := inlined_into.get(holder, [])) == 1:
                holder = callers[0]
        if holder in build.layout:
            yield callee, holder
