"""The groups of call sites in a build at which the other answer is worth a try.

A group is all sites with one key, at any level, or all sites of one callee, which vanishes only
with its last call. Its sort sums up what it is like, so that what one saves predicts the next.
"""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from compiler_opt.build.build import Build
from compiler_opt.policy.network import Network
from compiler_opt.policy.sites import KeyLevel

_WHOLE_CALLEE = len(KeyLevel)
_COUNT_EDGES = np.array([2, 3, 5, 9])
_COST_EDGES = np.array([-1000, -40, -25, -15, -5, 5, 15, 30, 50, 80, 150, 300, 800])
# By level, new answer, number of sites, cost, and whether the callee is in the image.
_SORT_SHAPE = (len(KeyLevel) + 1, 2, len(_COUNT_EDGES) + 1, len(_COST_EDGES) + 1, 2)
SORTS = math.prod(_SORT_SHAPE)
# Inlining more than this, in clang's cost units, never pays and makes compiles slow.
_MAX_COPIED_COST = 3000
_FEW_CALLERS = 2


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


class Candidates:
    """Each attribute has an entry per candidate.

    Attributes:
        identity: recognizes it in later builds.
        sort: a number below `SORTS`.
        prior: a guess at the bytes that it saves per function.
        margin: how sure the model is of the present answer.
    """

    def __init__(self, base: Build, thorough: bool) -> None:
        """`base` has at least one decision. Only a `thorough` search takes the finest keys."""
        self._thorough = thorough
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
        model, margin = base.policy.model, np.zeros(len(rows))
        if isinstance(model, Network) and base.policy.exceptions.use_model:
            margin = np.abs(model.margins(base.names, features))

        layout = base.layout
        folds = np.array([layout[f].address if f in layout else f for f in self._callees.tolist()])
        emitted = folds != self._callees
        # Doubling leaves the lowest bit for the answer, so that a group has only one.
        self._groups = [_Groups(2 * self._keys[:, each] + self._inlined) for each in KeyLevel]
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
            sort = np.ravel_multi_index(
                (
                    np.full(len(count), level),
                    inline.astype(int),
                    np.digitize(count, _COUNT_EDGES),
                    np.digitize(mean_cost, _COST_EDGES),
                    emitted[groups.first].astype(int),
                ),
                _SORT_SHAPE,
            )
            useful = copied <= _MAX_COPIED_COST
            if level != _WHOLE_CALLEE:
                # A group that is the same as a coarser one is tried as that one.
                for coarser in (self._groups[_WHOLE_CALLEE], *self._groups[:level]):
                    outer = coarser.of_row[groups.first]
                    inside = groups.sum(coarser.of_row == outer[groups.of_row]) == count
                    useful &= ~inside | ((coarser.ends - coarser.starts)[outer] != count)
            candidates = np.flatnonzero(useful)
            table = (identity, sort, 3 / (1 + expected_loss / 50) ** 2, groups.sum(margin) / count)
            columns.append(
                (np.full(len(candidates), level), candidates, *(c[candidates] for c in table))
            )
        self._level, self._group, self.identity, self.sort, self.prior, self.margin = map(
            np.concatenate, zip(*columns, strict=True)
        )

    def place(
        self, candidate: int, owners: Mapping[int, int], room: Sequence[int]
    ) -> tuple[frozenset[int], frozenset[int], dict[int, bool], int | None] | None:
        """Its functions, those that it may remove, its answers, and the change that it overlaps.

        `owners` says which change has each function. The result is None if the candidate overlaps
        several changes, or one that has no `room` for more.
        """
        level = self._level[candidate]
        rows = self._groups[level].rows(self._group[candidate])
        owner = owners.get(self._callers[rows[0]])
        if owner is not None and not room[owner]:
            return None
        key_level = KeyLevel.SITE if level == _WHOLE_CALLEE else level
        answers = dict.fromkeys(self._keys[rows, key_level].tolist(), not self._inlined[rows[0]])
        if level == _WHOLE_CALLEE:
            # Look-alike sites of other callees change too.
            by_key = self._groups[key_level]
            rows = np.concatenate([by_key.rows(g) for g in set(by_key.of_row[rows].tolist())])

        callees = frozenset(self._callees[rows].tolist())
        if self._thorough and level != _WHOLE_CALLEE and not self._inlined[rows[0]]:
            # A callee with many other calls stays whatever happens here, so changes may share it.
            spare = len(rows) + _FEW_CALLERS
            callees = frozenset(c for c in callees if len(self._graph.called_by[c]) <= spare)
        reached = set(callees)
        for function in itertools.chain(callees, self._holders(rows, callees)):
            if function in owners and owners[function] != owner:
                if owner is not None or not room[owners[function]]:
                    return None
                owner = owners[function]
            reached.add(function)
        return frozenset(reached), callees, answers, owner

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
