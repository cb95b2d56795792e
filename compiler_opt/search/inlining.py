"""Chooses which decisions to change in the next build.

One build can test many changes, as long as no two reach the same function. Changes are taken
greedily, best first, by what changes of their kind have saved so far per function that they
occupied. Those near the policy's margin, and those never tried, come sooner.
"""

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from compiler_opt.build.build import Build
from compiler_opt.policy.sites import KeyLevel

# A group is all sites of one key, or all sites of one callee: it vanishes only with its last call.
_WHOLE_CALLEE = len(KeyLevel)
_COUNT_EDGES = np.array([2, 3, 5, 9])
_COST_EDGES = np.array([-1000, -40, -25, -15, -5, 5, 15, 30, 50, 80, 150, 300, 800])
_KINDS = (len(KeyLevel) + 1, 2, len(_COUNT_EDGES) + 1, len(_COST_EDGES) + 1, 2)
# Inlining more than this, in clang's cost units, never pays and makes compiles slow.
_MAX_COPIED_COST = 3000
_PRIOR_FUNCTIONS = 10
_MAX_CANDIDATES = 30_000

_MAX_PARTS = 3
_FEW_CALLERS = 2
# What a candidate's score, the log of its expected saving, loses per try and per unit of margin.
_PER_TRY = 3
_PER_MARGIN = 0.15


@dataclasses.dataclass(frozen=True)
class Flip:
    """Changes the answer at every site of the program that has one of these keys."""

    answers: dict[int, bool]
    # The callees that it may make appear or vanish.
    callees: frozenset[int]
    kind: int
    # The functions that it may change, the callees among them.
    functions: frozenset[int]

    def joined(self, other: "Flip") -> "Flip":
        answers, functions = other.answers | self.answers, self.functions | other.functions
        return Flip(answers, self.callees | other.callees, self.kind, functions)


class ChangeStats:
    """What earlier flips in one program gave."""

    def __init__(self) -> None:
        self.saved = np.zeros(np.prod(_KINDS))
        self.functions = np.zeros(np.prod(_KINDS))
        self.tries: dict[int, int] = {}

    def record(self, flip: Flip, saved: float) -> None:
        self.saved[flip.kind] += min(max(saved, 0), 200)
        self.functions[flip.kind] += len(flip.functions)

    def to_arrays(self, prefix: str) -> dict[str, np.ndarray]:
        tries = np.array(list(self.tries.items()), np.int64).reshape(-1, 2)
        return {f"{prefix}yields": np.stack([self.saved, self.functions]), f"{prefix}tries": tries}

    def restore(self, arrays: Mapping[str, np.ndarray], prefix: str) -> None:
        self.tries = dict(arrays[f"{prefix}tries"].tolist())
        # The yields are only a cache, which other kinds of flip make useless.
        if arrays[f"{prefix}yields"].shape[1:] == self.saved.shape:
            self.saved, self.functions = arrays[f"{prefix}yields"]

    def age(self, factor: float) -> None:
        self.saved *= factor
        self.functions *= factor


class _Groups:
    """Rows grouped by equal values."""

    def __init__(self, values: np.ndarray) -> None:
        self.order = np.argsort(values, kind="stable")
        ordered = values[self.order]
        self.starts = np.flatnonzero(np.append(True, ordered[1:] != ordered[:-1]))
        self.values = ordered[self.starts]
        self.first = self.order[self.starts]
        self.ends = np.append(self.starts[1:], len(values))
        self.of_row = np.empty(len(values), np.int64)
        self.of_row[self.order] = np.repeat(np.arange(len(self.starts)), self.ends - self.starts)

    def rows(self, group: int) -> np.ndarray:
        return self.order[self.starts[group] : self.ends[group]]

    def sum(self, per_row: np.ndarray) -> np.ndarray:
        return np.bincount(self.of_row, per_row, len(self.starts))


class Explorer:
    """Plans builds that differ from `base`, which has at least one decision."""

    def __init__(
        self,
        base: Build,
        experience: ChangeStats,
        margins: Callable[[np.ndarray], np.ndarray] | None = None,
        thorough: bool = False,
    ) -> None:
        """`thorough` also tries what no policy could learn: single sites, and flips in pairs."""
        self._thorough = thorough
        self._experience = experience
        self._graph = base.graph
        callers, callees, inlined = map(base.column, ("callers", "callees", "inlined"))
        # Many modules hold the same function; one copy of each of its sites is enough.
        rows = _Groups(
            base.keys[:, KeyLevel.EXACT if thorough else KeyLevel.SITE]
            + 3 * callers
            + 5 * callees
            + inlined
        ).first
        self._callers, self._callees, self._inlined = callers[rows], callees[rows], inlined[rows]
        self._keys = base.keys[rows]
        features = base.features(rows)
        cost = features[:, base.names.index("cost_estimate")]
        margin = np.abs(margins(features)) if margins else np.zeros(len(rows))

        layout = base.layout
        folds = np.array([layout[f].address if f in layout else f for f in self._callees.tolist()])
        emitted = folds != self._callees
        # Doubling leaves the lowest bit for the answer, so that a group has only one.
        self._groups = [_Groups(2 * self._keys[:, grain] + self._inlined) for grain in KeyLevel]
        self._groups.append(_Groups(2 * folds + self._inlined))

        columns = []
        for level, groups in enumerate(self._groups):
            if level == KeyLevel.EXACT and not thorough:
                continue
            count = groups.ends - groups.starts
            inline = ~self._inlined[groups.first]
            mean_cost = groups.sum(cost) / count
            identity = groups.values
            # Inlining the only call copies nothing, if the callee then goes.
            copies = count.astype(float)
            if level == _WHOLE_CALLEE:
                identity = (
                    2 * (self._callees + self._keys[:, KeyLevel.CALLEE])[groups.first] + inline
                )
                copies -= 1
            copied = np.where(inline, copies * np.maximum(mean_cost, 0), 0)
            expected_loss = np.where(inline, copied, np.clip(-mean_cost, 0, 100) * 4)
            kind = np.ravel_multi_index(
                (
                    np.full(len(count), level),
                    inline.astype(int),
                    np.digitize(count, _COUNT_EDGES),
                    np.digitize(mean_cost, _COST_EDGES),
                    emitted[groups.first].astype(int),
                ),
                _KINDS,
            )
            useful = copied <= _MAX_COPIED_COST
            if level != _WHOLE_CALLEE:
                # A group that is the same as a coarser one is tried as that one.
                for coarser in (self._groups[_WHOLE_CALLEE], *self._groups[:level]):
                    outer = coarser.of_row[groups.first]
                    inside = groups.sum(coarser.of_row == outer[groups.of_row]) == count
                    useful &= ~inside | ((coarser.ends - coarser.starts)[outer] != count)
            candidates = np.flatnonzero(useful)
            table = (identity, kind, 3 / (1 + expected_loss / 50) ** 2, groups.sum(margin) / count)
            columns.append(
                (np.full(len(candidates), level), candidates, *(c[candidates] for c in table))
            )
        self._level, self._group, self._identity, self._kind, self._prior, self._margin = map(
            np.concatenate, zip(*columns, strict=True)
        )

    def plan(self, rng: np.random.Generator, first: Sequence[Flip] = ()) -> list[Flip]:
        """Flips of which no two reach the same function, starting with `first`."""
        flips = list(first)
        owners = {
            function: index for index, flip in enumerate(flips) for function in flip.functions
        }
        # How many more parts each flip may take. One that was tried alone gets company.
        room = [0] * len(flips)
        tries = self._experience.tries
        for candidate in self.best_first(rng):
            flip, owner = self._flip(candidate, owners, room)
            if flip is None:
                continue
            if owner is None:
                identity = int(self._identity[candidate])
                retried = self._thorough and identity in tries
                tries[identity] = tries.get(identity, 0) + 1
                owner = len(flips)
                flips.append(flip)
                room.append(int(rng.integers(_MAX_PARTS)) if retried else 0)
            elif flips[owner].callees.isdisjoint(flip.callees):
                flips[owner] = flips[owner].joined(flip)
                room[owner] -= 1
            else:
                continue
            owners.update(dict.fromkeys(flip.functions, owner))
        return flips

    def _flip(
        self, candidate: int, owners: Mapping[int, int], room: Sequence[int]
    ) -> tuple[Flip | None, int | None]:
        """The candidate's flip, and the one that it overlaps. None if that has no room for it."""
        level = self._level[candidate]
        rows = self._groups[level].rows(self._group[candidate])
        owner = owners.get(self._callers[rows[0]])
        if owner is not None and not room[owner]:
            return None, None
        grain = KeyLevel.SITE if level == _WHOLE_CALLEE else level
        answers = dict.fromkeys(self._keys[rows, grain].tolist(), not self._inlined[rows[0]])
        if level == _WHOLE_CALLEE:
            # Look-alike sites of other callees change too.
            by_key = self._groups[grain]
            rows = np.concatenate([by_key.rows(g) for g in set(by_key.of_row[rows].tolist())])

        callees = frozenset(self._callees[rows].tolist())
        if self._thorough and level != _WHOLE_CALLEE and not self._inlined[rows[0]]:
            # A callee with many other calls stays whatever happens here, so flips may share it.
            spare = len(rows) + _FEW_CALLERS
            callees = frozenset(c for c in callees if len(self._graph.called_by[c]) <= spare)
        reached = set(callees)
        for function in itertools.chain(callees, self._holders(rows, callees)):
            if function in owners and owners[function] != owner:
                if owner is not None or not room[owners[function]]:
                    return None, None
                owner = owners[function]
            reached.add(function)
        return Flip(answers, callees, int(self._kind[candidate]), frozenset(reached)), owner

    def _holders(self, rows: np.ndarray, callees: frozenset[int]) -> Iterator[int]:
        """The callers of `rows`, and all that those were inlined into."""
        seen = set()
        pending = self._callers[rows].tolist()
        for callee in callees:
            # With few calls left, the answer at the others may follow.
            others = self._graph.inlined_into if self._inlined[rows[0]] else self._graph.called_by
            if len(others.get(callee, ())) <= _FEW_CALLERS:
                pending += others.get(callee, ())
        while pending:
            if (function := pending.pop()) not in seen:
                seen.add(function)
                yield function
                pending += self._graph.inlined_into.get(function, ())

    def best_first(self, rng: np.random.Generator) -> Iterator[int]:
        past = self._experience
        rate = (past.saved[self._kind] + _PRIOR_FUNCTIONS * self._prior) / (
            past.functions[self._kind] + _PRIOR_FUNCTIONS
        )
        tries = np.array([past.tries.get(identity, 0) for identity in self._identity.tolist()])
        score = np.log(rate) - _PER_TRY * tries - _PER_MARGIN * np.minimum(self._margin, 10)
        score += rng.gumbel(scale=0.5, size=len(score))
        return iter(np.argsort(-score)[:_MAX_CANDIDATES].tolist())
