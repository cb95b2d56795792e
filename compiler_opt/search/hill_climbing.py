"""Hill climbing on one program: try many changes, keep those that paid, confirm by the link."""

import collections
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from compiler_opt.build import time_plan
from compiler_opt.build.build import Build
from compiler_opt.build.builder import Builder, PendingBuild
from compiler_opt.build.guard import Guard
from compiler_opt.build.time_plan import Budget
from compiler_opt.search.change import Change, Proposer, all_functions, applied
from compiler_opt.search.inlining import InliningProposer
from compiler_opt.search.trial import Trial
from compiler_opt.settings import SearchSettings

# Changes to one function are combined for as long as they keep this part of their own savings.
_ADDS_UP = 0.5
_MAX_GROUPS = 16
_AGEING = 0.8


def all_proposers() -> list[Proposer]:
    """One for each kind of change."""
    return [InliningProposer(thorough=True)]


class Winner(NamedTuple):
    """A change that paid in a trial, and has yet to be confirmed."""

    change: Change
    saved: float


class Search:
    """Attributes:
    build: the best so far. It passes the guard, and no program in it is larger than in `plain`.
    steps: those of earlier runs count too.
    """

    def __init__(
        self,
        builder: Builder,
        start: Build,
        plain: Build,
        guard: Guard,
        proposers: Sequence[Proposer],
        settings: SearchSettings,
        seed: int = 0,
        steps: int = 0,
    ) -> None:
        self.build = start
        self.steps = steps
        self._builder = builder
        self._plain = plain
        self._guard = guard
        self._proposers = {proposer.kind: proposer for proposer in proposers}
        self._turns = itertools.cycle(proposers)
        self._settings = settings
        self._rng = np.random.default_rng((seed, steps))
        self._running: list[tuple[PendingBuild, Sequence[Change]]] = []
        self._winners: list[Winner] = []
        # Winners that collided with better ones, to try again beside those.
        self._retries: list[Winner] = []
        # Groups of winners that await their build, the next one last.
        self._groups: collections.deque[list[Winner]] = collections.deque(maxlen=_MAX_GROUPS)
        # Changes that won by credit, but by themselves did not shrink the link.
        self._refuted: list[Change] = []
        # The functions that the last improvement changed.
        self._changed: frozenset[int] = frozenset()
        self._may_combine = True
        # The trials up to the last improvement, and those since.
        self._trials_before = self._trials_since = 0

    def improvements(self, budget: Budget) -> Iterator[Build]:
        """Yields each new best, until time runs out or more is unlikely to help."""
        while not self.is_exhausted and (trials := self.affordable_trials(budget)) >= 1:
            self._run_trials(trials)
            self.steps += 1
            if self._confirm():
                yield self.build

    @property
    def is_exhausted(self) -> bool:
        """Late gains come ever further apart, so the wait for one grows with the search."""
        patience = max(self._settings.patience, self._trials_before)
        return not self.build.rows or self._trials_since >= patience

    def affordable_trials(self, budget: Budget) -> float:
        """How many fit in the time that is left, besides the build that confirms them."""
        seconds, workers = self.build.seconds, self._builder.workers
        if budget.remaining() < 2 * max(seconds):
            return 0
        left = budget.remaining() * workers - sum(each.seconds_left for each, _ in self._running)
        return left / time_plan.with_safety(sum(seconds)) - 1

    def _run_trials(self, most: float) -> None:
        """The last ones go on during the confirmation, which keeps the cores busy."""
        # A few large modules cannot fill the cores, but several builds of them can.
        seconds = self.build.seconds
        to_fill = math.ceil(self._builder.workers * max(seconds) / max(sum(seconds), 1e-9))
        count = int(min(most, max(self._settings.trials_per_step, 2 * to_fill)))
        late = min(to_fill, count // 2) if most >= count + 1 else 0
        self._start_trials(count - late)
        while len(self._running) > 1:
            self._collect_trial()
        self._start_trials(late)
        self._collect_trial()

    def _start_trials(self, count: int) -> None:
        for proposer in itertools.islice(self._turns, count):
            again, self._retries = compatible(self._retries, combine=False)
            changes = [winner.change for winner in again]
            changes += proposer.propose(self.build, self._rng, changes)
            pending = self._builder.start(self.build, applied(changes, self.build))
            self._running.append((pending, changes))

    def _collect_trial(self) -> None:
        pending, changes = self._running.pop(0)
        trial = Trial.conclude(self._builder.linker, pending.wait(), changes)
        savings = [each.saved - each.disputed for each in trial.credits()]
        suspects: frozenset[int] = frozenset()
        if trial.build and max(savings, default=0) >= 1:
            # Finding the harmful winners now saves the build that would fail to confirm them.
            suspects = self._guard.suspects(trial.build) or suspects
        for change, saved in zip(changes, savings, strict=True):
            saved = saved if suspects.isdisjoint(change.functions) else 0
            self._proposers[type(change)].record(change, saved)
            # A refuted change would win again by the same credit, and spoil the next confirmation.
            if saved >= 1 and not any(map(change.includes, self._refuted)):
                is_outdated = trial.base is not self.build and self._changed & change.functions
                (self._retries if is_outdated else self._winners).append(Winner(change, saved))
        self._trials_since += 1

    def _confirm(self) -> bool:
        """Builds the winners together. If that does not pay, tries those that still did."""
        winners, collided = compatible(self._winners, self._may_combine)
        self._winners = []
        self._retries += collided
        if winners:
            self._groups.append(winners)
        builds = range(self._settings.builds_per_confirmation)
        return any(self._groups and self._adopt(self._groups.pop()) for _ in builds)

    def _adopt(self, winners: list[Winner]) -> bool:
        """Makes the changes if together they pay. Otherwise notes which of them to try next."""
        changes = [winner.change for winner in winners]
        unlinked = self._builder.start(self.build, applied(changes, self.build)).wait()
        trial = Trial.conclude(self._builder.linker, unlinked, changes)
        if not (build := trial.build):
            self._may_combine = False
            self._halve(winners)
            return False
        # Padding can hide a small saving, so less code at the same total size counts too.
        gained = self.build.size - build.size or self.build.code_size - build.code_size
        self._may_combine &= gained >= _ADDS_UP * sum(winner.saved for winner in winners)
        if not trial.is_complete or gained <= 0 or not build.within(self._plain):
            paid = [w for w, c in zip(winners, trial.credits(), strict=True) if c.saved > 0]
            if len(paid) == len(winners):
                self._halve(paid)  # Credit is wrong about some, as when their cost is in data.
            elif paid:
                self._groups.append(paid)
            return False
        if (suspects := self._guard.suspects(build)) is not None:
            harmless = [each for each in winners if suspects.isdisjoint(each.change.functions)]
            touching = [each for each in winners if not suspects.isdisjoint(each.change.functions)]
            self._halve(touching or winners)
            if touching and harmless:
                self._groups.append(harmless)
            return False
        self.build, self._changed = build, all_functions(changes)
        for proposer in self._proposers.values():
            proposer.age(_AGEING)
        self._trials_before, self._trials_since = self._trials_before + self._trials_since, 0
        return True

    def _halve(self, winners: list[Winner]) -> None:
        """At least one of them does harm. Building each half by itself finds out which."""
        if len(winners) == 1:
            self._refuted.append(winners[0].change)
        else:
            self._groups += [winners[len(winners) // 2 :], winners[: len(winners) // 2]]


def compatible(winners: Sequence[Winner], combine: bool) -> tuple[list[Winner], list[Winner]]:
    """The best that can go in one build, and the others.

    None may alter a function that another may remove. Without `combine`, they share no function.
    """
    removable: set[int] = set()
    altered: set[int] = set()
    chosen, others = [], []
    for winner in sorted(winners, key=lambda winner: -winner.saved):
        change = winner.change
        is_apart = altered.isdisjoint(change.may_remove if combine else change.functions)
        if is_apart and removable.isdisjoint(change.functions):
            removable |= change.may_remove
            altered |= change.functions
            chosen.append(winner)
        else:
            others.append(winner)
    return chosen, others
