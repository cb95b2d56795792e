"""Runs trials on one program in training, and keeps the labels that they give."""

import collections
import weakref
from collections.abc import Iterator, Mapping
from concurrent.futures import Future
from typing import NamedTuple

import numpy as np

from compiler_opt.build import time_plan
from compiler_opt.build.build import Build
from compiler_opt.build.builder import Builder, PendingBuild, UnlinkedBuild
from compiler_opt.build.linker import Linker
from compiler_opt.learn import labels
from compiler_opt.learn.labels import Labels
from compiler_opt.learn.program_state import ProgramState
from compiler_opt.learn.schedule import Workload
from compiler_opt.policy.network import Network
from compiler_opt.search.change import applied
from compiler_opt.search.inlining import InliningChange, InliningProposer
from compiler_opt.search.trial import Trial
from compiler_opt.settings import TrainingSettings

# Another process plans this many trials per call, since each call sends it all earlier tries.
_PLANS_PER_CALL = 4
_AGEING = 0.7


class _TrialResult(NamedTuple):
    labels: Labels
    # For each change.
    savings: list[float]


class _RunningTrial(NamedTuple):
    changes: list[InliningChange]
    # A weak reference, so that the trial's objects can go as soon as it has been credited.
    pending: weakref.ref[PendingBuild]
    result: Future[_TrialResult]


class Exploration:
    """Attributes:
    labels: the best decisions known.
    recent_yield: the share of the program that recent trials found to save.
    """

    def __init__(
        self,
        program: ProgramState,
        builder: Builder,
        settings: TrainingSettings,
        rng: np.random.Generator,
    ) -> None:
        self.program = program
        self.labels = Labels.empty(len(program.build.names))
        self._fresh = 0
        self.recent_yield = 0.01
        self._builder = builder
        self._settings = settings
        self._rng = rng
        self._proposer = InliningProposer()
        self._base = program.seen
        self._running: collections.deque[_RunningTrial] = collections.deque()
        self._trials_on_base = 0

    @property
    def is_running(self) -> bool:
        return bool(self._running)

    def workload(self) -> Workload:
        build = self.program.build
        estimates = [time_plan.estimated_seconds([each.module]) for each in build.compiles]
        pending = sum(each.seconds_left for trial in self._running if (each := trial.pending()))
        return Workload(estimates, build.seconds, pending, self.recent_yield, self._trials_on_base)

    def start_trials(self, count: int) -> None:
        for changes in self._plan(count if self._base.rows else 0):
            pending = self._builder.start(self._base, applied(changes, self._base))
            result = self._builder.threads.submit(self._conclude, pending, changes)
            self._running.append(_RunningTrial(changes, weakref.ref(pending), result))
            self._trials_on_base += 1

    def collect(self, leave: int = 0) -> None:
        """Waits for the trials, but for the last `leave`, and keeps what they found."""
        found = []
        while len(self._running) > leave:
            trial = self._running.popleft()
            new, savings = trial.result.result()
            for change, saved in zip(trial.changes, savings, strict=True):
                self._proposer.record(change, saved)
            share = sum(each for each in savings if each > 0) / self.program.result.baseline_bytes
            self.recent_yield = (self.recent_yield + share) / 2
            found.append(new)
        self._learn(*found)

    def move_on(self, trials: int) -> None:
        """Starts `trials` from the program's latest build.

        If that is a new one, it and the one before are a free trial of the network's last update.
        """
        before, self._base = self._base, self.program.seen
        if self._base is not before:
            self._trials_on_base = 0
            self.labels = self.labels.scaled(self._settings.label_decay)
            self._proposer.age(_AGEING)
        self.start_trials(trials)
        if self._base is not before and isinstance(before.policy.model, Network):
            self._learn(labels.from_builds(before, self._base, self._settings.credit_cap))

    def count_fresh_labels(self) -> int:
        """Those that arrived since the last call."""
        fresh, self._fresh = min(self._fresh, len(self.labels)), 0
        return fresh

    def to_arrays(self, prefix: str) -> dict[str, np.ndarray]:
        return self.labels.to_arrays(prefix) | self._proposer.to_arrays(prefix)

    def restore(self, arrays: Mapping[str, np.ndarray], prefix: str) -> None:
        if f"{prefix}identity" in arrays:
            self.labels = Labels.from_arrays(arrays, prefix)
        self._proposer.restore(arrays, prefix)

    def _plan(self, count: int) -> Iterator[list[InliningChange]]:
        """In waves, so that trials start early and each wave knows what the last one tries."""
        workers = self._builder.credit_workers
        while count:
            wave = min(count, workers.count * _PLANS_PER_CALL or 1)
            shares = min(wave, workers.count or 1)
            count -= wave
            futures = [
                workers.submit(
                    _propose, self._proposer, self._base, rng, (n, shares), range(n, wave, shares)
                )
                for n, rng in enumerate(self._rng.spawn(shares))
            ]
            for changes in [changes for future in futures for changes in future.result()]:
                self._proposer.note_tried(changes)
                yield changes

    def _conclude(self, pending: PendingBuild, changes: list[InliningChange]) -> _TrialResult:
        arguments = (self._builder.linker, pending.wait(), changes, self._settings.credit_cap)
        return self._builder.credit_workers.submit(_credit, *arguments).result()

    def _learn(self, *new: Labels) -> None:
        if new:
            self._fresh += sum(map(len, new))
            self.labels = self.labels.updated(*new)[-self._settings.max_labels :]


def _propose(
    proposer: InliningProposer,
    base: Build,
    rng: np.random.Generator,
    share: tuple[int, int],
    trials: range,
) -> list[list[InliningChange]]:
    own = proposer.copy()
    return [own.propose(base, rng, share=share) for _ in trials]


def _credit(
    linker: Linker, unlinked: UnlinkedBuild, changes: list[InliningChange], cap: float
) -> _TrialResult:
    trial = Trial.conclude(linker, unlinked, changes)
    found = labels.from_builds(trial.base, trial.build or trial.base, cap)
    return _TrialResult(found, [credit.saved for credit in trial.credits()])
