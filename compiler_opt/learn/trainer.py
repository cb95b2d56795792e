"""`train_locally`'s loop: measure, explore, credit, update, save."""

import concurrent.futures
import contextlib
import math
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from compiler_opt.learn import cloning, export, update
from compiler_opt.learn.agents import Agents
from compiler_opt.learn.checkpoint import Checkpoint
from compiler_opt.learn.course import Course
from compiler_opt.learn.curves import Curves
from compiler_opt.learn.schedule import Schedule, Turn
from compiler_opt.learn.settings import NetworkSettings, Settings
from compiler_opt.learn.standing import Standing, write_history
from compiler_opt.policy import directory
from compiler_opt.policy.network import Network
from compiler_opt.rollout.baseline import Baseline
from compiler_opt.rollout.pool import Pool
from compiler_opt.rollout.watch import Budget, Observer

_CLONE = "the cloned heuristic"
_CLONE_TOLERANCE = -0.002
_MAX_THREADS = 8
# A build under a new policy may take longer than the last one did.
_SAFETY = 1.1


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
        self._folder = root / "saved_policy"
        self._settings = settings
        self._seed = seed
        self._budget = budget
        self._observer = observer
        # The networks that training did not make, and what each one is.
        self._origins: list[tuple[Network, str]] = []
        self._compiles_learned_from = 0
        self._learning_seconds = 2.0
        self.courses: list[Course] = []
        # Every policy that was measured on all programs, and the one in `saved_policy`.
        self.candidates: list[Standing] = []
        self.best: Standing

    def run(
        self, baseline: Baseline, stop: Callable[["Trainer"], bool] = lambda _: False
    ) -> Standing:
        """Trains until the rounds or the time run out, or `stop` says so."""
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
                if not any(turn.trials for turn in turns) or stop(self):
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
        """Ends with a measured policy in `saved_policy`."""
        saved = Checkpoint.read(self._root, self._names)
        export.check_replaceable(self._folder)
        if incumbent := directory.load_network(self._folder):
            directory.load(self._folder)
        self._sampled = baseline.sampled
        self._rng = np.random.default_rng([self._seed, saved.round if saved else 0])
        self._compiles_learned_from = len(baseline.corpus.modules)
        for program, compiles in baseline.programs:
            training, [rng] = self._settings.training, self._rng.spawn(1)
            self.courses.append(
                Course(program, self._pool, compiles, training, rng, self._observer)
            )
        samples = [course.sites() for course in self.courses]
        self._sites, answers = map(np.concatenate, zip(*samples, strict=True))

        warm = self._settings.training.warmstart_policy_dir
        if saved:
            self._observer.say(f"Resuming after round {saved.round}.")
            if warm or self._shapes_a_network():
                self._observer.say("The checkpoint's network goes on, in place of a new start.")
            self._agents = Agents(saved.current, self._settings)
            saved.restore(self.courses)
        else:
            self._agents = self._first_agents(answers)
        self._state = saved or Checkpoint(0, self._agents.network(), self._agents.network())
        self._origins.append((self._state.anchor, "the warm start" if warm else _CLONE))
        # A policy that is already there stays until one beats it on today's corpus.
        first = incumbent or self._state.anchor
        if not incumbent:
            self._export(first)
        self._observer.stage("Training")
        self._measure(first)
        if self.best.score < _CLONE_TOLERANCE:
            self._observer.say(
                "That policy is worse than the heuristic here, so its clone competes."
            )
            agents = cloning.cloned(self._names, self._sites, answers, self._settings, self._rng)
            self._origins.append((agents.network(), _CLONE))
            self._measure(agents.network())

    def _first_agents(self, heuristic_answers: np.ndarray) -> Agents:
        settings, answers = self._settings, heuristic_answers
        if settings.training.warmstart_policy_dir:
            folder = Path(settings.training.warmstart_policy_dir).expanduser()
            advise = directory.load(folder).advisor(list(self._names))
            network = directory.load_network(folder)
            if network and settings.network.layers in (None, network.layers):
                if self._shapes_a_network():
                    self._observer.say("The warm start keeps its own features and vocabulary.")
                return Agents(network, settings)
            answers = np.array([advise(site.tobytes()) for site in self._sites.astype(np.int64)])
        self._observer.stage("Cloning")
        # These trials keep the other cores busy meanwhile.
        cheapest = sorted(self.courses, key=lambda course: course.cost)
        for course in cheapest[: self._pool.workers + 1]:
            if self._spare_compile_seconds() > 2 * course.seconds_per_build:
                course.explore(1)
        return cloning.cloned(self._names, self._sites, answers, settings, self._rng)

    def _shapes_a_network(self) -> bool:
        """Whether there are settings that only a new network could follow."""
        chosen = self._settings.network
        return chosen != NetworkSettings(dropout=chosen.dropout)

    def _measure(self, network: Network) -> None:
        self._take([Turn(course, measure=True, trials=0) for course in self.courses], network)

    def _take(self, turns: Sequence[Turn], network: Network) -> None:
        def begin(turn: Turn) -> None:
            if turn.measure:
                turn.course.measure(network, meanwhile=turn.early)
            turn.course.explore(turn.trials - turn.measure * turn.early)
            turn.course.review()

        list(self._threads.map(begin, sorted(turns, key=lambda turn: -turn.course.cost)))
        gains = {
            f"gain/{turn.course.name}": 100 * turn.course.gain for turn in turns if turn.measure
        }
        self._curves.add(self._state.round, gains)
        if all(turn.measure for turn in turns):
            self._consider(network)
        # Each program's last trials are left compiling, so that clang works during the update.
        list(self._threads.map(lambda turn: turn.course.collect(turn.late), turns))

    def _consider(self, network: Network) -> None:
        standing = Standing(
            tuple(course.result() for course in self.courses),
            self._budget.elapsed(),
            self._compiles_learned_from,
            next((what for origin, what in self._origins if network.same_as(origin)), None),
            self._sampled,
        )
        first = not self.candidates
        self.candidates.append(standing)
        broken = any(course.broken for course in self.courses)
        # A policy that loses to the heuristic does not replace its clone, however slightly.
        eligible = not broken and (standing.score > 0 or standing.is_start == _CLONE)
        if first or (eligible and standing.score > self.best.score):
            if not first:
                self._export(network)
            self.best = standing
            self._observer.gain(standing.gain)
        write_history(self._root, self.candidates, self.best)
        scalars = {"gain/mean": 100 * standing.gain, "gain/best": 100 * self.best.gain}
        self._curves.add(self._state.round, {**scalars, "work/compiles": self._pool.finished})

    def _export(self, network: Network) -> None:
        seen = np.concatenate([course.features() for course in self.courses])
        export.export(network, self._folder, self._names, seen, cache=True)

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
