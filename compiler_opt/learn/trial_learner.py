"""Learns from trials, which tell for many call sites at once which answer links smaller."""

import dataclasses
import math
import time
from collections.abc import Iterator, Sequence

import numpy as np

from compiler_opt.build import time_plan
from compiler_opt.build.builder import Builder
from compiler_opt.build.time_plan import Budget
from compiler_opt.learn import update
from compiler_opt.learn.checkpoint import Checkpoint
from compiler_opt.learn.exploration import Exploration
from compiler_opt.learn.learner import Learner, Scalars
from compiler_opt.learn.program_state import ProgramState
from compiler_opt.learn.schedule import RoundPlan, Schedule
from compiler_opt.policy.sites import KeyLevel
from compiler_opt.settings import Settings

# More programs than this share their room for labels.
_PROGRAMS_WITH_ALL_LABELS = 10
_SITE_SAMPLE = 20_000


class TrialLearner(Learner):
    unit = "round"

    def __init__(self, builder: Builder, settings: Settings, seed: int) -> None:
        super().__init__(builder, settings, seed)
        self.held_out_fraction = settings.training.held_out_fraction
        self._plans: dict[ProgramState, RoundPlan] = {}
        self._update_seconds = 2.0

    @staticmethod
    def limit_in(settings: Settings) -> int | None:
        return settings.training.rounds

    @property
    def recent_yield(self) -> float:
        """The largest share of a program that recent trials found to save."""
        return max(each.recent_yield for each in self._explorations.values())

    def prepare(self, programs: Sequence[ProgramState], saved: Checkpoint | None) -> None:
        training = self._settings.training
        room = min(1, _PROGRAMS_WITH_ALL_LABELS / len(programs))
        training = dataclasses.replace(training, max_labels=math.ceil(room * training.max_labels))
        self._rng = np.random.default_rng([self._seed, saved.round if saved else 0])
        self._updater = update.Updater(self._names, self._settings, self._rng)
        self._explorations = {
            program: Exploration(program, self._builder, training, rng)
            for program, rng in zip(programs, self._rng.spawn(len(programs)), strict=True)
        }
        for program, exploration in self._explorations.items():
            exploration.restore(saved.arrays if saved else {}, self._prefix(program))
        self._modules = sum(len(program.build.compiles) for program in programs)
        trials = math.ceil((training.modules_per_round or 0) / self._modules)
        self._schedule = Schedule(len(programs), trials or training.trials_per_round)

    def keep_workers_busy(self, budget: Budget) -> None:
        workers = self._builder.credit_workers.workers_fed
        cheapest = sorted(self._explorations.values(), key=lambda e: sum(e.workload().estimates))
        for each in cheapest[: workers + 1]:
            if budget.remaining() > 2 * time_plan.wall_seconds(each.workload().seconds, workers):
                each.start_trials(max(1, (workers - 1) // self._modules))

    def plan_round(self, budget: Budget) -> Sequence[ProgramState] | None:
        for exploration in self._explorations.values():
            exploration.move_on(trials=0)  # The loop may have measured since the last round.
        workers = self._builder.credit_workers.workers_fed
        # This round's update, and the one in `finish`.
        core_seconds = workers * (budget.remaining() - 2 * self._update_seconds)
        loads = [each.workload() for each in self._explorations.values()]
        plans = self._schedule.next_round(loads, core_seconds, workers)
        self._plans = dict(zip(self._explorations, plans, strict=True))
        if not any(plan.trials for plan in plans):
            return None
        return [program for program, plan in self._plans.items() if plan.measure]

    def step(self, measured: Iterator[ProgramState], budget: Budget) -> Scalars:
        for program, plan in self._plans.items():
            self._explorations[program].start_trials(plan.early if plan.measure else plan.trials)
        for program in measured:
            plan, exploration = self._plans[program], self._explorations[program]
            exploration.collect(leave=plan.early)
            exploration.move_on(plan.trials - plan.early)
        # Each program's last trials are left compiling, so that clang works during the update.
        for program, plan in self._plans.items():
            self._explorations[program].collect(leave=plan.late)
        return self._update()

    def finish(self) -> Scalars:
        running = [each for each in self._explorations.values() if each.is_running]
        for exploration in running:
            exploration.collect()
        return self._update() if running and self.checkpoint.round else {}

    def _update(self) -> Scalars:
        started, before = time.monotonic(), self.checkpoint
        findings = list(map(self._findings, self._explorations.values()))
        network, losses = self._updater.update(before.current, before.anchor, findings)
        arrays = dict(before.arrays)
        for program, exploration in self._explorations.items():
            arrays |= exploration.to_arrays(self._prefix(program))
        self.checkpoint = dataclasses.replace(before, current=network, arrays=arrays)
        self._update_seconds = time.monotonic() - started
        scalars = {f"loss/{name}": loss for name, loss in losses.items()}
        return {**scalars, "work/labels": sum(len(each.known) for each in findings)}

    def _findings(self, exploration: Exploration) -> update.Findings:
        build, result = exploration.program.seen, exploration.program.result
        distinct = np.unique(build.keys[:, KeyLevel.EXACT], return_index=True)[1]
        sample = self._rng.permutation(distinct)[:_SITE_SAMPLE]
        return update.Findings(
            exploration.labels,
            exploration.count_fresh_labels(),
            build.features(sample),
            len(distinct) / max(len(sample), 1),
            update.emphasis(result.baseline_bytes, result.gain),
        )

    def _prefix(self, program: ProgramState) -> str:
        # A corpus of one program has the name of its folder, which may change.
        return f"{program.name}/" if len(self._explorations) > 1 else "/"
