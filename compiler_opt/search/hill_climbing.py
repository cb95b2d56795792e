"""Hill climbing on one program: try many changes, keep those that paid, confirm by the link."""

import collections
import contextlib
import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from compiler_opt.build import time_plan
from compiler_opt.build.build import Build
from compiler_opt.build.builder import Builder, PendingBuild, UnlinkedBuild
from compiler_opt.build.guard import Guard
from compiler_opt.build.time_plan import Budget
from compiler_opt.policy.notes import Choice
from compiler_opt.search.change import Change, Proposer, Winner, all_functions, applied
from compiler_opt.search.kinds import Turns
from compiler_opt.search.trial import Trial
from compiler_opt.settings import SearchSettings

# Changes to one function are combined for as long as they keep this part of their own savings.
_ADDS_UP = 0.5
# Winners that lose in the confirming build are taken out, if they cost this part of its gain.
_WORTH_REBUILDING = 0.15
_MAX_GROUPS = 16
_AGEING = 0.8
# After a kind has failed the guard, this many of its trials are checked too, not just its winners.
_TRIALS_CHECKED = 6
# A step counts as at least this many builds, since it links however little it compiles.
_FEWEST_BUILDS = 0.5


class _OutOfTime(Exception):
    pass


def _gained(before: Build, after: Build) -> int:
    """Padding can hide a small saving, so less code at the same total size counts too."""
    return before.size - after.size or before.code_size - after.code_size


class Search:
    """Attributes:
    build: the best so far. It passes the guard, and no program in it is larger than in `plain`.
    steps: those of earlier runs count too.
    saved: the bytes that each kind of change has saved, by its name.
    last_saved: the bytes that each choice saved in the last improvement.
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
        self.saved = {proposer.name: 0.0 for proposer in proposers}
        self.last_saved: Mapping[Choice, float] = {}
        self._turns = Turns(proposers, settings.steps_per_kind)
        # What has been compiled, in estimated seconds. Without a clock, a seed repeats the search.
        self._spent = 0.0
        self._budget = Budget()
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
        # Each kind's part in it.
        self._shares: dict[Proposer, float] = {}
        # The kinds whose changes to one function have turned out not to add up.
        self._kept_apart: set[type[Change]] = set()
        self._trials_to_check = collections.Counter[type[Change]]()
        # The trials up to the last improvement, and those since.
        self._trials_before = self._trials_since = 0

    def improvements(self, budget: Budget, least_rate: float = 0) -> Iterator[Build]:
        """Yields each new best, until time runs out or more is unlikely to help.

        It also ends once no kind saves `least_rate` of the size per build.
        """
        self._budget = budget
        per_build = time_plan.estimated_seconds([each.module for each in self.build.compiles])
        while not self.is_exhausted and (trials := self.affordable_trials(budget)) >= 1:
            proposer, before, spent = self._turns.next(trials), self.build, self._spent
            try:
                is_last = not self._run_trials(proposer, trials)
                self.steps += 1
                is_better = self._confirm(proposer.kind)
            except _OutOfTime:
                break
            self._turns.record(proposer, max((self._spent - spent) / per_build, _FEWEST_BUILDS))
            if is_better:
                # The last trial of a step ends in the next, which may be another kind's.
                for each, share in self._shares.items():
                    self._turns.credit(each, share * _gained(before, self.build) / before.size)
                yield self.build
            if is_last or self._turns.best_rate < least_rate:
                break
        self._cancel_trials()

    @property
    def is_exhausted(self) -> bool:
        """Late gains come ever further apart, so the wait for one grows with the search."""
        patience = max(self._settings.patience, self._trials_before)
        if not self.build.is_changeable or self._turns.is_over:
            return True
        return self._trials_since >= patience and self._turns.all_have_joined

    def affordable_trials(self, budget: Budget) -> float:
        """How many fit in the time that is left, besides the build that confirms them."""
        seconds, workers = self.build.seconds, self._builder.workers
        if budget.remaining() < 2 * max(seconds):
            return 0
        left = budget.remaining() * workers - sum(each.seconds_left for each, _ in self._running)
        return left / time_plan.with_safety(sum(seconds)) - 1

    def _run_trials(self, proposer: Proposer, most: float) -> bool:
        """The last ones go on during the confirmation, which keeps the cores busy.

        False if they were cut short, so that there is still time to confirm what they had found.
        """
        # A few large modules cannot fill the cores, but several builds of them can.
        seconds = self.build.seconds
        to_fill = math.ceil(self._builder.workers * max(seconds) / max(sum(seconds), 1e-9))
        count = int(min(most, max(self._settings.trials_per_step, 2 * to_fill)))
        late = min(to_fill, count // 2) if most >= count + 1 else 0
        self._start_trials(proposer, count - late)
        try:
            while len(self._running) > 1:
                self._collect_trial()
            self._start_trials(proposer, late)
            self._collect_trial()
        except _OutOfTime:
            self._cancel_trials()
            return False
        return True

    def _cancel_trials(self) -> None:
        while self._running:
            self._running.pop()[0].ends_within(0)

    def _start_trials(self, proposer: Proposer, count: int) -> None:
        for _ in range(count):
            own = [each for each in self._retries if type(each.change) is proposer.kind]
            again, later = compatible(own, combine=False)
            self._retries = later + [
                w for w in self._retries if type(w.change) is not proposer.kind
            ]
            changes = [winner.change for winner in again]
            changes += proposer.propose(self.build, self._rng, changes)
            pending = self._builder.start(self.build, applied(changes, self.build))
            self._running.append((pending, changes))

    def _wait_for(self, pending: PendingBuild, reserve: float = 0) -> UnlinkedBuild:
        """Skipped passes can make a module compile several times, which no plan foresees."""
        if not pending.ends_within(self._budget.remaining() - reserve):
            raise _OutOfTime
        for result in (future.result() for future in pending.futures.values()):
            self._spent += result.runs * time_plan.estimated_seconds([result.module])
        return pending.wait()

    def _collect_trial(self) -> None:
        pending, changes = self._running.pop(0)
        to_confirm = time_plan.wall_seconds(self.build.seconds, self._builder.workers)
        unlinked = self._wait_for(pending, time_plan.with_safety(to_confirm) * bool(self._winners))
        trial = Trial.conclude(self._builder.linker, unlinked, changes)
        savings = [each.saved - each.disputed for each in trial.credits()]
        suspects: frozenset[int] = frozenset()
        if trial.build and max(savings, default=0) >= 1 and self._is_checked(type(changes[0])):
            # Finding the harmful winners now saves the build that would fail to confirm them.
            suspects = self._suspects(trial.build, changes) or suspects
        for change, saved in zip(changes, savings, strict=True):
            saved = saved if suspects.isdisjoint(change.functions) else -math.inf
            self._proposers[type(change)].record(change, saved)
            # A refuted change would win again by the same credit, and spoil the next confirmation.
            if saved >= 1 and not any(map(change.includes, self._refuted)):
                is_outdated = trial.base is not self.build and self._changed & change.functions
                if not is_outdated:
                    self._winners.append(Winner(change, saved))
                elif not change.is_exclusive:
                    self._retries.append(Winner(change, saved))
        self._trials_since += 1

    def _is_checked(self, kind: type[Change]) -> bool:
        """Whether this trial is. A check costs about as much as compiling a few modules."""
        self._trials_to_check[kind] -= 1
        return self._trials_to_check[kind] >= 0

    def _suspects(self, build: Build, changes: Sequence[Change]) -> frozenset[int] | None:
        if (suspects := self._guard.suspects(build)) is not None:
            for kind in set(map(type, changes)):
                self._trials_to_check[kind] = _TRIALS_CHECKED
        return suspects

    def _confirm(self, kind: type[Change]) -> bool:
        """Builds the winners together. If that does not pay, tries those that still did."""
        found: list[Winner] = []
        for each, proposer in self._proposers.items():
            own = [winner for winner in self._winners if type(winner.change) is each]
            found += proposer.to_confirm(own, self.build)
        combine = not kind.is_exclusive and kind not in self._kept_apart
        winners, collided = compatible(found, combine)
        self._winners = []
        self._retries += [each for each in collided if not each.change.is_exclusive]
        if winners:
            self._groups.append(winners)
        builds = range(self._settings.builds_per_confirmation)
        return any(self._groups and self._adopt(self._groups.pop()) for _ in builds)

    def _adopt(self, winners: list[Winner]) -> bool:
        """Makes the changes if together they pay. Otherwise notes which of them to try next."""
        changes = [winner.change for winner in winners]
        unlinked = self._wait_for(self._builder.start(self.build, applied(changes, self.build)))
        trial = Trial.conclude(self._builder.linker, unlinked, changes)
        if not (build := trial.build):
            self._kept_apart.update(map(type, changes))
            self._halve(winners)
            return False
        gained, expected = _gained(self.build, build), sum(winner.saved for winner in winners)
        if gained < _ADDS_UP * expected:
            self._kept_apart.update(map(type, changes))
        credited = [Winner(c, each.saved) for c, each in zip(changes, trial.credits(), strict=True)]
        if not trial.is_complete or gained <= 0 or not build.within(self._plain):
            paid = [w for w, now in zip(winners, credited, strict=True) if now.saved > 0]
            if len(paid) == len(winners):
                self._halve(paid)  # Credit is wrong about some, as when their cost is in data.
            elif paid:
                self._groups.append(paid)
            return False
        build, winners = self._without_losers(credited, build, winners)
        if (suspects := self._suspects(build, changes)) is not None:
            harmless = [each for each in winners if suspects.isdisjoint(each.change.functions)]
            touching = [each for each in winners if not suspects.isdisjoint(each.change.functions)]
            self._halve(touching or winners)
            if touching and harmless:
                self._groups.append(harmless)
            return False
        self._shares, total = collections.defaultdict(float), sum(each.saved for each in winners)
        for change, saved in winners:
            self._shares[self._proposers[type(change)]] += saved / total
        for proposer, share in self._shares.items():
            self.saved[proposer.name] += share * (self.build.size - build.size)
        self.last_saved = by_choice(credited, self.build.size - build.size)
        self.build, self._changed = build, all_functions([each.change for each in winners])
        for proposer in self._proposers.values():
            proposer.age(_AGEING)
        self._trials_before, self._trials_since = self._trials_before + self._trials_since, 0
        return True

    def _without_losers(
        self, credited: list[Winner], build: Build, winners: list[Winner]
    ) -> tuple[Build, list[Winner]]:
        """Some winners lose in each other's company. Only their modules are compiled again."""
        credits = [each.saved for each in credited]
        kept = [winner for winner, saved in zip(winners, credits, strict=True) if saved >= 0]
        lost = -sum(saved for saved in credits if saved < 0)
        if kept and lost > _WORTH_REBUILDING * _gained(self.build, build):
            policy = applied([winner.change for winner in kept], self.build)
            with contextlib.suppress(_OutOfTime):
                unlinked = self._wait_for(self._builder.start(build, policy))
                other = None if unlinked.failures else unlinked.link(self._builder.linker)
                if other and _gained(build, other) > 0 and other.within(self._plain):
                    return other, kept
        return build, winners

    def _halve(self, winners: list[Winner]) -> None:
        """At least one of them does harm. Building each half by itself finds out which."""
        if len(winners) == 1:
            self._refuted.append(winners[0].change)
        else:
            self._groups += [winners[len(winners) // 2 :], winners[: len(winners) // 2]]


def by_choice(credited: Sequence[Winner], saved: int) -> dict[Choice, float]:
    """Divides the bytes that a build `saved` among its changes by their credit, and each change's
    part equally among its choices."""
    total = sum(max(each.saved, 0) for each in credited)
    return {
        choice: saved * credit / total / len(choices)
        for change, credit in credited
        if credit > 0
        for choices in [change.choices]
        for choice in choices
    }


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
