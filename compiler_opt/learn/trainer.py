"""`train_locally`'s loop: measure, explore, credit, update, save."""

import concurrent.futures
import contextlib
import dataclasses
import math
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from compiler_opt.build.baseline import Baseline
from compiler_opt.build.executor import Executor
from compiler_opt.build.progress import Budget, Progress
from compiler_opt.export.tensorboard import Curves
from compiler_opt.learn import best_policy, cloning, export, update, warm_start
from compiler_opt.learn.agents import Agents
from compiler_opt.learn.checkpoint import Checkpoint
from compiler_opt.learn.course import Course
from compiler_opt.learn.evaluation import Evaluation
from compiler_opt.learn.schedule import Schedule, Turn
from compiler_opt.learn.settings import Settings
from compiler_opt.policy.network import Network

_MAX_THREADS = 8
# More programs than this share their room for labels.
_PROGRAMS_WITH_ALL_LABELS = 10
# A build under a new policy may take longer than the last one did.
_SAFETY = 1.1


class Trainer:
    def __init__(
        self,
        pool: Executor,
        root: Path,
        settings: Settings,
        seed: int,
        budget: Budget,
        observer: Progress,
    ) -> None:
        self._pool = pool
        self._names = pool.toolchain.features
        self._root = root
        self._settings = settings
        self._seed = seed
        self._budget = budget
        self._observer = observer
        self._compiles_learned_from = 0
        self._learning_seconds = 2.0
        # Candidates that did not compile or link.
        self._failures = 0
        self.courses: list[Course] = []

    @property
    def candidates(self) -> list[Evaluation]:
        return self._champion.candidates

    @property
    def rounds(self) -> int:
        """Those of earlier runs count too."""
        return self._state.round

    @property
    def best(self) -> Evaluation:
        return self._champion.best

    def run(
        self, baseline: Baseline, stop: Callable[["Trainer"], bool] = lambda _: False
    ) -> Evaluation:
        """Trains until the rounds or the time run out, or `stop` says so.

        `stop` is asked once there is a `best`. If there never is, this raises `NoWorkingPolicy`.
        """
        rounds = self._settings.training.rounds
        self._threads = concurrent.futures.ThreadPoolExecutor(_MAX_THREADS)
        with contextlib.ExitStack() as stack:
            # After an error, threads may wait on compiles until the pool closes.
            stack.callback(self._threads.shutdown, wait=False, cancel_futures=True)
            self._curves = stack.enter_context(Curves(self._root))
            self._start(baseline)
            schedule = Schedule(self.courses, self._trials_per_round())
            while rounds is None or self._state.round < rounds:
                turns = schedule.next_round(self._spare_compile_seconds(), self._workers)
                if not any(turn.trials for turn in turns) or (self.candidates and stop(self)):
                    break
                self._take(turns, self._agents.network())
                self._update(ends_round=True)
            if any(course.exploring for course in self.courses):
                list(self._threads.map(Course.collect, self.courses))
                if self._state.round:
                    self._update(ends_round=False)
            self._measure(self._agents.network())
        return self.best

    def _start(self, baseline: Baseline) -> None:
        """Ends with a measured policy in `saved_policy`, if one builds the programs."""
        saved = Checkpoint.read(self._root, self._names)
        self._champion = best_policy.BestPolicy(
            self._root, self._names, self._features, self._observer
        )
        self._sampled = baseline.sampled
        self._rng = np.random.default_rng([self._seed, saved.round if saved else 0])
        self._compiles_learned_from = len(baseline.corpus.modules)
        room = min(1, _PROGRAMS_WITH_ALL_LABELS / len(baseline.programs))
        training = self._settings.training
        training = dataclasses.replace(training, max_labels=math.ceil(room * training.max_labels))
        for program, compiles in baseline.programs:
            [rng] = self._rng.spawn(1)
            self.courses.append(
                Course(program, self._pool, compiles, training, rng, self._observer)
            )
        samples = [course.sites() for course in self.courses]
        self._sites, answers = map(np.concatenate, zip(*samples, strict=True))

        if saved:
            progress = ("round", saved.round, training.rounds)
            warm_start.announce_resuming(*progress, self._settings, self._observer)
            self._agents = Agents(saved.current, self._settings)
            saved.restore(self.courses)
        else:
            self._agents = self._first_agents(answers)
        self._state = saved or Checkpoint(0, self._agents.network(), self._agents.network())
        self._observer.stage("Training")
        warm = self._settings.training.warmstart_policy_dir
        self._champion.open(
            baseline,
            self._state.anchor,
            best_policy.WARM_START if warm else best_policy.CLONE,
            self._measure,
            lambda: self._cloned(answers).network(),
        )
        if self._failures and not saved and (working := self._champion.network):
            self._agents = Agents(working, self._settings)
            self._state = Checkpoint(0, working, working)

    def _first_agents(self, heuristic_answers: np.ndarray) -> Agents:
        first = warm_start.network_or_answers(
            self._settings, self._names, self._sites, heuristic_answers, self._observer
        )
        if isinstance(first, Network):
            return Agents(first, self._settings)
        self._observer.stage("Cloning")
        # These trials keep the other cores busy meanwhile.
        cheapest = sorted(self.courses, key=lambda course: course.cost)
        modules = sum(course.modules for course in self.courses)
        for course in cheapest[: self._workers + 1]:
            if self._spare_compile_seconds() > 2 * course.core_seconds_alone(self._workers):
                course.explore(max(1, (self._workers - 1) // modules))
        return self._cloned(first)

    def _cloned(self, answers: np.ndarray) -> Agents:
        return cloning.cloned(self._names, self._sites, answers, self._settings, self._rng)

    def _measure(self, network: Network) -> None:
        self._take([Turn(course, measure=True, trials=0) for course in self.courses], network)

    def _take(self, turns: Sequence[Turn], network: Network) -> None:
        def begin(turn: Turn) -> None:
            if turn.measure:
                turn.course.measure(network, meanwhile=turn.early)
            turn.course.explore(turn.trials - turn.measure * turn.early)
            turn.course.review()

        list(self._threads.map(begin, sorted(turns, key=lambda turn: -turn.course.cost)))
        measured = [turn.course for turn in turns if turn.measure and not turn.course.broken]
        gains = {f"gain/{course.name}": 100 * course.gain for course in measured}
        self._curves.add(self._state.round, gains)
        if all(turn.measure for turn in turns):
            self._consider(network)
        # Each program's last trials are left compiling, so that clang works during the update.
        list(self._threads.map(lambda turn: turn.course.collect(turn.late), turns))

    def _consider(self, network: Network) -> None:
        standing = Evaluation(
            tuple(course.result() for course in self.courses),
            self._budget.elapsed(),
            self._compiles_learned_from,
            self._champion.origin_of(network),
            self._sampled,
        )
        broken = any(course.broken for course in self.courses)
        self._failures += broken
        scalars = self._champion.consider(network, standing, broken)
        self._curves.add(self._state.round, {**scalars, "work/compiles": self._pool.finished})

    def _features(self) -> np.ndarray:
        return np.concatenate([course.features() for course in self.courses])

    def _update(self, ends_round: bool) -> None:
        started, self._compiles_learned_from = self._budget.elapsed(), self._pool.finished
        losses = update.update(
            self._agents, self._state.anchor, self.courses, self._names, self._settings, self._rng
        )
        self._learning_seconds = self._budget.elapsed() - started
        scalars = {f"loss/{name}": loss for name, loss in losses.items()}
        scalars["work/labels"] = sum(len(course.labels) for course in self.courses)
        self._curves.add(self._state.round, scalars)
        self._state = self._state.advanced(ends_round, self._agents.network(), self.courses)
        self._state.write(self._root, self._names)

    def _trials_per_round(self) -> int:
        training = self._settings.training
        if training.modules_per_round:
            return math.ceil(training.modules_per_round / sum(c.modules for c in self.courses))
        return training.trials_per_round

    def _spare_compile_seconds(self) -> float:
        """Core seconds left for exploring, after the last update, measure and export."""
        seconds = self._budget.remaining() - 2 * self._learning_seconds - export.SECONDS
        last_measure = max(
            sum(course.seconds_per_build for course in self.courses),
            *(course.core_seconds_alone(self._workers) for course in self.courses),
        )
        return seconds * self._workers - _SAFETY * last_measure

    @property
    def _workers(self) -> int:
        return self._pool.analysts.can_feed(self._pool.workers)
