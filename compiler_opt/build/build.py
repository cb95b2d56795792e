"""A program, compiled and linked under one policy."""

import dataclasses
import functools
import operator
from collections.abc import Iterable, Sequence

import numpy as np

from compiler_opt.build.runner import Compiled
from compiler_opt.corpus.corpus import Program
from compiler_opt.link import image
from compiler_opt.policy import sites
from compiler_opt.policy.overrides import Overrides
from compiler_opt.policy.policy import Policy

PER_MODULE = (
    "The linked image gives no sizes per function, so credit is per module: "
    "a build tests one change in each, and gains come more slowly."
)
_NO_ANSWER = -1


@dataclasses.dataclass(frozen=True, eq=False)
class Build:
    """A row is one of clang's questions. The rows of all modules are numbered end to end."""

    policy: Policy
    # Several, if the corpus has several.
    programs: Sequence[Program]
    compiles: Sequence[Compiled]
    # One linked size per program. Empty for a `part`, which has not been linked.
    sizes: tuple[int, ...]
    layout: image.Layout
    # Clang's features.
    names: tuple[str, ...]

    @classmethod
    def merged(cls, builds: Sequence["Build"]) -> "Build":
        """The builds of several programs under one policy, as one."""
        return cls(
            builds[0].policy,
            [program for build in builds for program in build.programs],
            [compiled for build in builds for compiled in build.compiles],
            tuple(size for build in builds for size in build.sizes),
            image.merge([build.layout for build in builds]),
            builds[0].names,
        )

    def part(self, compiles: Sequence[Compiled]) -> "Build":
        """Some of its modules, as a base for builds that link only those."""
        return dataclasses.replace(self, compiles=compiles, sizes=(), layout={})

    @property
    def size(self) -> int:
        return sum(self.sizes)

    @property
    def code_size(self) -> int:
        """The bytes of all functions. Unlike `size`, it is not rounded up by aligned sections."""
        return sum(placement.size for placement in set(self.layout.values()))

    @property
    def seconds(self) -> list[float]:
        """What each compile took."""
        return [compiled.seconds for compiled in self.compiles]

    @property
    def rows(self) -> int:
        return int(self._starts[-1])

    @property
    def is_changeable(self) -> bool:
        """Whether a policy may answer a question or make a choice in some module."""
        return any(each.decisions or each.functions for each in self.compiles)

    def within(self, other: "Build") -> bool:
        """Whether no program is larger than it is in `other`."""
        return all(map(operator.le, self.sizes, other.sizes))

    def column(self, field: str) -> np.ndarray:
        """One field of `Decisions`, for all rows."""
        return np.concatenate([getattr(compiled.decisions, field) for compiled in self.compiles])

    def by_module(self, column: np.ndarray) -> list[np.ndarray]:
        return np.split(column, self._starts[1:-1])

    def features(self, rows: np.ndarray) -> np.ndarray:
        """The features of some rows, without a copy of all the others."""
        modules = np.searchsorted(self._starts, rows, side="right") - 1
        features = np.empty((len(rows), len(self.names)), np.int32)
        for module in np.unique(modules):
            inside = rows[modules == module] - self._starts[module]
            features[modules == module] = self.compiles[module].decisions.features[inside]
        return features

    @functools.cached_property
    def keys(self) -> np.ndarray:
        """Each row's site keys, coarsest first."""
        return np.concatenate([sites.keys(self.names, c.decisions.features) for c in self.compiles])

    def has_key(self, wanted: Overrides) -> np.ndarray:
        """Which of `keys` are in `wanted`."""
        return self._look_up(wanted) != _NO_ANSWER

    def answers_with(self, overrides: Overrides, by_model: np.ndarray) -> np.ndarray:
        """`Rule.advisor` for all rows at once, given what the model says in each."""
        if not overrides:
            return by_model
        for stored in self._look_up(overrides).T:
            by_model = np.where(stored == _NO_ANSWER, by_model, stored == 1)
        return by_model

    @functools.cached_property
    def unsized(self) -> list[Compiled]:
        """The modules in images without sizes per function, whose credit is per module."""
        return [each for each in self.compiles if image.module_id(each.module.name) in self.layout]

    @functools.cached_property
    def graph(self) -> "CallGraph":
        graph = CallGraph.of(self.column("callers"), self.column("callees"), self.column("inlined"))
        # As if each function were inlined into its module: a change anywhere then reaches that.
        for compiled in self.unsized:
            module = image.module_id(compiled.module.name)
            for caller in np.unique(compiled.decisions.callers).tolist():
                graph.inlined_into.setdefault(caller, []).append(module)
        return graph

    @functools.cached_property
    def _starts(self) -> np.ndarray:
        return np.cumsum([0, *(len(compiled.decisions) for compiled in self.compiles)])

    @functools.cached_property
    def _distinct_keys(self) -> tuple[np.ndarray, np.ndarray]:
        """Sorting them once makes each trial's look-up quick."""
        distinct, places = np.unique(self.keys, return_inverse=True)
        return distinct, places.astype(np.int32).reshape(self.keys.shape)

    def _look_up(self, overrides: Overrides) -> np.ndarray:
        """For each of `keys`: 1 to inline, 0 to keep the call, or `_NO_ANSWER`."""
        distinct, places = self._distinct_keys
        wanted, given = np.fromiter(overrides, np.int64), np.fromiter(overrides.values(), np.int8)
        nearest = np.searchsorted(distinct, wanted)
        found = np.flatnonzero(nearest < len(distinct))
        found = found[distinct[nearest[found]] == wanted[found]]
        stored = np.full(len(distinct), _NO_ANSWER, np.int8)
        stored[nearest[found]] = given[found]
        return stored[places]


@dataclasses.dataclass(frozen=True)
class CallGraph:
    """The calls that clang asked about, by symbol id, over all modules."""

    inlined_into: dict[int, list[int]]
    called_by: dict[int, list[int]]

    @classmethod
    def of(cls, callers: np.ndarray, callees: np.ndarray, inlined: np.ndarray) -> "CallGraph":
        def edges(rows: np.ndarray) -> dict[int, list[int]]:
            graph: dict[int, list[int]] = {}
            pairs = zip(callees[rows].tolist(), callers[rows].tolist(), strict=True)
            for callee, caller in dict.fromkeys(pairs):
                graph.setdefault(callee, []).append(caller)
            return graph

        return cls(edges(inlined), edges(~inlined))

    def holders(self, functions: Iterable[int], *others: "CallGraph") -> set[int]:
        """Those functions, and all that they were inlined into, here or in `others`."""
        found, pending = set(), list(functions)
        while pending:
            if (function := pending.pop()) not in found:
                found.add(function)
                for graph in (self, *others):
                    pending += graph.inlined_into.get(function, ())
        return found
