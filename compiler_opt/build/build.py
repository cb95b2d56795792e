"""A program, compiled and linked under one set of decisions."""

import dataclasses
import functools
import operator
from collections.abc import Sequence

import numpy as np

from compiler_opt.build.linker import Linker
from compiler_opt.build.runner import Compiled, Decisions
from compiler_opt.corpus.corpus import Program
from compiler_opt.link import image
from compiler_opt.policy import sites

PER_MODULE = (
    "The linked image gives no sizes per function, so credit is per module: "
    "a build tests one change in each, and gains come more slowly."
)


@dataclasses.dataclass(frozen=True)
class Build:
    names: tuple[str, ...]
    compiles: Sequence[Compiled]
    programs: Sequence[Program]
    # One linked size per program.
    sizes: tuple[int, ...]
    layout: image.Layout

    @classmethod
    def link(
        cls, pool: Linker, compiles: Sequence[Compiled], programs: Sequence[Program]
    ) -> "Build":
        """Links each program from those of its modules that are among `compiles`."""
        by_name = {compiled.module.name: compiled for compiled in compiles}
        linked = [
            pool.link([by_name[m.name] for m in each.modules if m.name in by_name], each.links)
            for each in programs
        ]
        sizes = tuple(each.size for each in linked)
        layout = image.merge([each.layout for each in linked])
        return cls(pool.toolchain.features, compiles, programs, sizes, layout)

    @property
    def size(self) -> int:
        return sum(self.sizes)

    @property
    def seconds(self) -> float:
        """What its compiles took, on one core."""
        return sum(compiled.seconds for compiled in self.compiles)

    def within(self, other: "Build") -> bool:
        """Whether no program is larger than it is in `other`."""
        return all(map(operator.le, self.sizes, other.sizes))

    def column(self, field: str) -> np.ndarray:
        """One field of `Decisions`, for all modules end to end."""
        return np.concatenate([getattr(compiled.decisions, field) for compiled in self.compiles])

    @functools.cached_property
    def _starts(self) -> np.ndarray:
        return np.cumsum([0, *(len(compiled.decisions) for compiled in self.compiles)])

    def features(self, rows: np.ndarray) -> np.ndarray:
        """The features of some rows, without a copy of all the others."""
        modules = np.searchsorted(self._starts, rows, side="right") - 1
        features = np.empty((len(rows), len(self.names)), np.int32)
        for module in np.unique(modules):
            decisions: Decisions = self.compiles[module].decisions
            features[modules == module] = decisions.features[
                rows[modules == module] - self._starts[module]
            ]
        return features

    @functools.cached_property
    def keys(self) -> np.ndarray:
        return np.concatenate(
            [sites.keys(self.names, compiled.decisions.features) for compiled in self.compiles]
        )

    @functools.cached_property
    def _distinct_keys(self) -> tuple[np.ndarray, np.ndarray]:
        distinct, places = np.unique(self.keys, return_inverse=True)
        return distinct, places.astype(np.int32).reshape(self.keys.shape)

    def has_key(self, wanted: np.ndarray) -> np.ndarray:
        """`np.isin(self.keys, wanted)`, without sorting all keys again for every trial."""
        distinct, places = self._distinct_keys
        found = np.zeros(len(distinct), bool)
        nearest = np.searchsorted(distinct, wanted)
        inside = nearest < len(distinct)
        found[nearest[inside][distinct[nearest[inside]] == wanted[inside]]] = True
        return found[places]

    def by_module(self, values: np.ndarray) -> list[np.ndarray]:
        return np.split(values, self._starts[1:-1])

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
