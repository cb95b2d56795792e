"""`train_locally`'s loop: measure, explore, credit, update, save."""

import concurrent.futures
import dataclasses
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from compiler_opt.errors import UserError
from compiler_opt.learn import cloning, export, update
from compiler_opt.learn.agents import Agents
from compiler_opt.learn.course import Course
from compiler_opt.learn.curves import Curves
from compiler_opt.learn.schedule import Schedule, Turn
from compiler_opt.learn.settings import Settings
from compiler_opt.learn.standing import ProgramResult, Standing
from compiler_opt.policy import archive, directory
from compiler_opt.policy.network import Network
from compiler_opt.rollout.baseline import Baseline
from compiler_opt.rollout.pool import Pool
from compiler_opt.rollout.watch import Budget, Observer

_CHECKPOINT_VERSION = 1
_MAX_THREADS = 8
# Compiles share the cores with the trainer, and the last measure must not be cut off.
_SAFETY = 1.2


@dataclasses.dataclass(frozen=True)
class _Best:
    network: Network
    standing: Standing


class Trainer:
    def __init__(
        self,
        pool: Pool,
        root: Path,
        settings: Settings,
        seed: int,
        budget: Budget,
        observer: Observer,
    ) -> None:
        self._pool = pool
        self._names = pool.toolchain.features
        self._root = root
        self._checkpoint = root / "checkpoint.npz"
        self._settings = settings
        self._seed = seed
        self._budget = budget
        self._observer = observer
        self._best: _Best | None = None
        self._round = 0
        self._learning_seconds = 3.0

    def run(self, baseline: Baseline) -> Standing:
        """Trains until the rounds or the time run out. Returns how `saved_policy` does."""
        with (
            concurrent.futures.ThreadPoolExecutor(_MAX_THREADS) as self._threads,
            self._pool.cancelled_on_error(),
            Curves(self._root) as self._curves,
        ):
            self._start(baseline)
            rounds = self._settings.training.rounds
            schedule = Schedule(self._courses, self._trials_per_round())
            first = True
            while rounds is None or self._round < rounds:
                turns = schedule.next_round(self._spare_compile_seconds(), measure_all=first)
                if not any(turn.trials for turn in turns):
                    break
                self._take(turns)
                self._update()
                self._round += 1
                self._save_checkpoint()
                first = False
            if any(course.seconds_pending for course in self._courses):
                list(self._threads.map(Course.collect, self._courses))
                if not first:
                    self._update()
            self._take([Turn(course, measure=True, trials=0) for course in self._courses])
            self._save_checkpoint()
        assert self._best
        return self._best.standing

    def _start(self, baseline: Baseline) -> None:
        remedy = "Delete it to start again; saved_policy is not affected."
        saved = {}
        if self._checkpoint.exists():
            saved = archive.read(self._checkpoint, _CHECKPOINT_VERSION, remedy)
            if tuple(saved["features"]) != self._names:
                raise UserError(f"{self._checkpoint} is from a clang with other features. {remedy}")
            self._round = int(saved["round"])
            self._observer.say(f"Resuming after round {self._round}.")
        self._rng = np.random.default_rng([self._seed, self._round])
        self._observer.stage("Compiling the baseline")
        programs = baseline.finish(self._observer.failure)
        self._courses = [
            Course(
                program, self._pool, compiles, self._settings.training, rng, self._observer.failure
            )
            for (program, compiles), rng in zip(
                programs, self._rng.spawn(len(programs)), strict=True
            )
        ]
        del programs
        self._sites, answers = map(
            np.concatenate, zip(*(c.sites() for c in self._courses), strict=True)
        )
        if saved:
            self._anchor = Network.from_arrays(saved, "anchor.")
            self._agents = Agents(Network.from_arrays(saved, "current."), self._settings)
            for course in self._courses:
                course.restore(saved)
        else:
            self._begin_afresh(answers)
        # The policy that is already there stays until one beats it on today's corpus.
        exported = self._root / "saved_policy"
        if incumbent := directory.load_network(exported):
            directory.load(exported)
            self._take([Turn(course, True, 0) for course in self._courses], incumbent, save=False)
        else:
            export.export(self._agents.network(), exported, self._names, self._sites)
            self._exported = True
        self._observer.stage("Training")

    def _begin_afresh(self, answers: np.ndarray) -> None:
        settings = self._settings
        start = None
        if settings.training.warmstart_policy_dir:
            folder = Path(settings.training.warmstart_policy_dir)
            advise = directory.load(folder).advisor(list(self._names))
            if not (start := directory.load_network(folder)):
                answers = np.array(
                    [advise(site.tobytes()) for site in self._sites.astype(np.int64)]
                )
        if start:
            self._agents = Agents(start, settings)
        else:
            self._observer.stage("Cloning")
            # These trials keep the other cores busy meanwhile.
            for course in sorted(self._courses, key=lambda course: course.cost)[:3]:
                if self._spare_compile_seconds() > course.seconds_per_build:
                    course.explore(1)
            start = cloning.new_network(self._names, self._sites, settings.network, self._rng)
            self._agents = Agents(start, settings)
            cloning.clone(
                self._agents, self._names, self._sites, answers, settings.cloning, self._rng
            )
        self._anchor = self._agents.network()

    def _take(
        self, turns: Sequence[Turn], network: Network | None = None, save: bool = True
    ) -> None:
        """Leaves each program's last trial compiling, so that clang works during the update."""
        network = network or self._agents.network()

        def take(turn: Turn) -> None:
            if turn.measure:
                turn.course.measure(network)
            turn.course.explore(turn.trials)
            if turn.measure:
                turn.course.review()

        list(self._threads.map(take, sorted(turns, key=lambda turn: -turn.course.cost)))
        self._curves.add(
            self._round, {f"gain/{t.course.name}": 100 * t.course.gain for t in turns if t.measure}
        )
        import sys, time

        print(
            self._round,
            self._pool.compiles,
            round(self._budget.elapsed()),
            [
                (
                    t.course.name,
                    t.trials,
                    round(100 * t.course.gain, 2) if t.measure else None,
                    len(t.course.labels),
                    round(100 * t.course.recent_yield, 1),
                )
                for t in turns
            ],
            file=sys.stderr,
        )
        if all(turn.measure for turn in turns):
            self._consider(
                network, save and not (self._best is None and hasattr(self, "_exported"))
            )
        list(self._threads.map(lambda turn: turn.course.collect(min(1, turn.trials)), turns))

    def _consider(self, network: Network, save: bool) -> None:
        results = [
            ProgramResult(
                c.name,
                c.baseline.whole,
                c.sizes.whole,
                c.baseline.held_out,
                c.sizes.held_out,
                len(c.held_out),
            )
            for c in self._courses
        ]
        standing = Standing(tuple(results), self._round, self._pool.compiles)
        broken = any(course.broken for course in self._courses)
        if not self._best or (not broken and standing.score > self._best.standing.score):
            if save:
                export.export(network, self._root / "saved_policy", self._names, self._sites)
            self._best = _Best(network, standing)
            self._observer.gain(standing.gain)
        self._curves.add(
            self._round,
            {"gain/mean": 100 * standing.gain, "gain/best": 100 * self._best.standing.gain},
        )

    def _update(self) -> None:
        started = self._budget.elapsed()
        settings = self._settings
        losses = update.update(
            self._agents,
            self._anchor,
            self._courses,
            self._names,
            settings.training,
            settings.ppo,
            self._rng,
        )
        self._learning_seconds = self._budget.elapsed() - started
        self._curves.add(self._round, {f"loss/{name}": loss for name, loss in losses.items()})
        labelled = sum(len(course.labels) for course in self._courses)
        self._curves.add(
            self._round, {"work/labels": labelled, "work/compiles": self._pool.compiles}
        )

    def _save_checkpoint(self) -> None:
        arrays = {"round": np.array(self._round), "features": np.array(self._names)}
        arrays |= self._anchor.to_arrays("anchor.") | self._agents.network().to_arrays("current.")
        for course in self._courses:
            arrays |= course.to_arrays()
        archive.write(self._checkpoint, _CHECKPOINT_VERSION, arrays)

    def _trials_per_round(self) -> int:
        return self._settings.training.trials_per_round

    def _spare_compile_seconds(self) -> float:
        """Core seconds left for exploring, after setting aside the last updates and measure."""
        seconds = self._budget.remaining() - 2 * self._learning_seconds - 2
        last_measure = sum(course.seconds_per_build for course in self._courses)
        return seconds * self._pool.workers - _SAFETY * last_measure
