"""Inlining as a kind of change: the other answer at some call sites.

One build can test many changes, as long as no two reach the same function. They are taken greedily,
best first, by what changes of their sort have saved so far per function that they occupied. Those
that the model is unsure of, and those never tried, come sooner.
"""

import copy
import dataclasses
import weakref
from collections.abc import Mapping, Sequence
from typing import ClassVar

import numpy as np

from compiler_opt.build.build import Build
from compiler_opt.policy.network import Network
from compiler_opt.policy.notes import INLINING, Choice
from compiler_opt.policy.policy import Policy
from compiler_opt.search import credit
from compiler_opt.search.change import MOST_SAVED, Change, Proposer
from compiler_opt.search.credit import Credit, Reach
from compiler_opt.search.inlining_candidates import SORTS, Candidates

# A sort of change starts out as if it had been tried on this many functions, and saved its prior.
_PRIOR_FUNCTIONS = 10
# What a candidate's score, the log of its expected saving, loses per try and per unit of margin.
_PER_TRY, _PER_MARGIN = 3, 0.15
_MAX_CANDIDATES = 30_000
# How many candidates may be joined into one change.
_MAX_PARTS = 3

# Many trials start from one build, and finding its candidates takes longer than choosing some.
_candidates: weakref.WeakKeyDictionary[Build, dict[bool, Candidates]] = weakref.WeakKeyDictionary()


@dataclasses.dataclass(frozen=True)
class InliningChange(Change):
    # By site key. They hold at every site of the program that has the key.
    answers: dict[int, bool]
    # Its candidate's sort, and its identity, which is the same in later builds.
    sort: int = 0
    identity: int = 0

    @property
    def choices(self) -> list[Choice]:
        return [(key, INLINING) for key in self.answers]

    @classmethod
    def apply(cls, changes: Sequence["InliningChange"], policy: Policy, base: Build) -> Policy:
        new = {key: inline for change in changes for key, inline in change.answers.items()}
        kept = dict(policy.exceptions.sites)
        if kept:
            # An exception with a finer key would outrank the change, so it goes.
            for key in base.keys[np.logical_or.accumulate(base.has_key(new), axis=1)].tolist():
                kept.pop(key, None)
        return policy.with_exceptions(sites=kept | new)

    @classmethod
    def trace(cls, changes: Sequence["InliningChange"], base: Build, build: Build) -> list[Reach]:
        owners = {key: index for index, change in enumerate(changes) for key in change.answers}
        rows = _changed_rows(base, build)
        callers, callees = (build.column(name)[rows].tolist() for name in ("callers", "callees"))
        reached: list[tuple[set[int], set[int]]] = [(set(), set()) for _ in changes]
        finest_first = build.keys[rows, ::-1].tolist()
        for caller, callee, keys in zip(callers, callees, finest_first, strict=True):
            if (owner := next((owners[key] for key in keys if key in owners), None)) is not None:
                reached[owner][0].add(caller)
                reached[owner][1].add(callee)
        return [Reach(*each) for each in reached]

    def includes(self, other: Change) -> bool:
        return isinstance(other, InliningChange) and other.answers.items() <= self.answers.items()

    def joined(self, other: "InliningChange") -> "InliningChange":
        functions, may_remove = self.functions | other.functions, self.may_remove | other.may_remove
        answers = other.answers | self.answers
        return InliningChange(functions, may_remove, answers, self.sort, self.identity)


@dataclasses.dataclass(frozen=True)
class CalleeCredit:
    """What the other answer at one callee's sites saved. Training learns from these."""

    callee: int
    inline: bool
    rows: np.ndarray  # Of the later build.
    credit: Credit


def callee_credits(before: Build, after: Build) -> list[CalleeCredit]:
    """The builds may differ in their exceptions, or in their networks."""
    callers, callees, inlined = map(after.column, ("callers", "callees", "inlined"))
    groups: dict[tuple[int, bool], list[int]] = {}
    for row in _changed_rows(before, after).tolist():
        groups.setdefault((int(callees[row]), bool(inlined[row])), []).append(row)
    reaches = {group: Reach(callers[rows].tolist(), group[:1]) for group, rows in groups.items()}
    credits = credit.between(reaches, before, after)
    return [CalleeCredit(*group, np.array(rows), credits[group]) for group, rows in groups.items()]


def _changed_rows(before: Build, after: Build) -> np.ndarray:
    """The rows of `after` at which the earlier policy would have answered otherwise."""
    model, by_model = before.policy.model, after.column("by_model")
    if isinstance(model, Network) and model != after.policy.model:
        margins = (model.margins(after.names, each.decisions.features) for each in after.compiles)
        by_model = np.concatenate(list(margins)) > 0
    earlier = after.answers_with(before.policy.exceptions.sites, by_model)
    return np.flatnonzero(earlier != after.column("inlined"))


class InliningProposer(Proposer):
    """Keeps, for each sort of change, the bytes saved and the functions occupied so far."""

    name = "inlining"
    kind: ClassVar[type[Change]] = InliningChange

    def __init__(self, thorough: bool = False) -> None:
        """`thorough` also tries what no model could learn: single sites, and changes in pairs."""
        self._thorough = thorough
        self._yields = np.zeros((2, SORTS))
        # By a candidate's identity.
        self._tries: dict[int, int] = {}

    def propose(
        self,
        base: Build,
        rng: np.random.Generator,
        taken: Sequence[Change] = (),
        share: tuple[int, int] = (0, 1),
    ) -> list[InliningChange]:
        """Copies that propose at the same time each start with their `share` of the candidates."""
        if not base.rows:
            return []
        known = _candidates.setdefault(base, {})
        if self._thorough not in known:
            known[self._thorough] = Candidates(base, self._thorough)
        candidates = known[self._thorough]
        changes: dict[int, InliningChange] = {}
        # Changes are numbered, those in `taken` first. Each function belongs to at most one.
        owners = {function: n for n, change in enumerate(taken) for function in change.functions}
        # How many more candidates may be joined to each.
        room = [0] * len(taken)
        for candidate in self._best_first(candidates, rng, share):
            if not (placed := candidates.place(candidate, owners, room)):
                continue
            functions, may_remove, answers, owner = placed
            sort, identity = int(candidates.sort[candidate]), int(candidates.identity[candidate])
            change = InliningChange(functions, may_remove, answers, sort, identity)
            if owner is None:
                # A candidate that did not pay alone may pay together with a neighbour.
                is_retry = self._thorough and identity in self._tries
                owner = len(room)
                changes[owner] = change
                room.append(int(rng.integers(_MAX_PARTS)) if is_retry else 0)
            elif changes[owner].may_remove.isdisjoint(change.may_remove):
                changes[owner] = changes[owner].joined(change)
                room[owner] -= 1
            else:
                continue
            owners.update(dict.fromkeys(change.functions, owner))
        self.note_tried(list(changes.values()))
        return list(changes.values())

    def note_tried(self, changes: Sequence[InliningChange]) -> None:
        for change in changes:
            self._tries[change.identity] = self._tries.get(change.identity, 0) + 1

    def record(self, change: InliningChange, saved: float) -> None:
        self._yields[0, change.sort] += min(max(saved, 0), MOST_SAVED)
        self._yields[1, change.sort] += len(change.functions)

    def age(self, factor: float) -> None:
        self._yields *= factor

    def copy(self) -> "InliningProposer":
        other = copy.copy(self)
        other._yields, other._tries = self._yields.copy(), self._tries.copy()
        return other

    def to_arrays(self, prefix: str = "") -> dict[str, np.ndarray]:
        tries = np.array(list(self._tries.items()), np.int64).reshape(-1, 2)
        return {f"{prefix}yields": self._yields.copy(), f"{prefix}tries": tries}

    def restore(self, arrays: Mapping[str, np.ndarray], prefix: str = "") -> None:
        if f"{prefix}tries" in arrays:
            self._tries = dict(arrays[f"{prefix}tries"].tolist())
            # The yields are only a cache, which other sorts make useless.
            if arrays[f"{prefix}yields"].shape == self._yields.shape:
                self._yields = arrays[f"{prefix}yields"].copy()

    def _best_first(
        self, candidates: Candidates, rng: np.random.Generator, share: tuple[int, int]
    ) -> list[int]:
        saved, functions = self._yields[:, candidates.sort]
        rate = (saved + _PRIOR_FUNCTIONS * candidates.prior) / (functions + _PRIOR_FUNCTIONS)
        tries = np.array([self._tries.get(each, 0) for each in candidates.identity.tolist()])
        score = np.log(rate) - _PER_TRY * tries - _PER_MARGIN * np.minimum(candidates.margin, 10)
        score += rng.gumbel(scale=0.5, size=len(score))
        ranked = np.argsort(-score)[:_MAX_CANDIDATES]
        own, shares = share
        return ranked[np.argsort(ranked % shares != own, kind="stable")].tolist()
