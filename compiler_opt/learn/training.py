"""The one training loop: measure the network, let the learner take a step, save."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from compiler_opt.build import time_plan
from compiler_opt.build.baseline import Baseline
from compiler_opt.build.build import Build
from compiler_opt.build.builder import Builder, PendingBuild
from compiler_opt.build.progress import Progress
from compiler_opt.build.time_plan import Budget
from compiler_opt.corpus.corpus import Corpus
from compiler_opt.learn import cloning, evaluation, warm_start
from compiler_opt.learn.best_policy import BestPolicy
from compiler_opt.learn.checkpoint import Checkpoint
from compiler_opt.learn.evaluation import Evaluation
from compiler_opt.learn.learner import Learner, Scalars
from compiler_opt.learn.program_state import ProgramState
from compiler_opt.policy.network import Network
from compiler_opt.policy.policy import Policy
from compiler_opt.settings import Settings

# A start that scores below this does harm, so the cloned heuristic competes with it.
_HARMFUL_SCORE = -0.002


@dataclasses.dataclass(frozen=True)
class TrainingRun:
    root: Path
    settings: Settings
    seed: int
    budget: Budget
    progress: Progress
    # Whether the network is only the start for tuning these very programs. Such a run needs no
    # TensorFlow: it writes neither exports nor curves.
    for_tuning: bool = False
    # A network from other programs. If it gains on these, it takes the clone's place.
    first_guess: Network | None = None
    # See `BestPolicy`.
    whole_corpus: Corpus | None = None


class Training(contextlib.ExitStack):
    """A context manager. A caller that may stop early calls the three parts of `run` itself."""

    def __init__(
        self, builder: Builder, baseline: Baseline, learner: Learner, run: TrainingRun
    ) -> None:
        super().__init__()
        self._builder = builder
        self._names = builder.toolchain.features
        self._learner = learner
        self._run = run
        self._limit = learner.limit_in(run.settings)
        self._saved = Checkpoint.read(run.root, self._names)
        self._programs = [
            ProgramState(build, builder.linker, learner.held_out_fraction)
            for build in baseline.builds_with_decisions()
        ]
        self._curves = export = None
        if not run.for_tuning:
            from compiler_opt.export import model
            from compiler_opt.export.tensorboard import Curves

            self._curves, export = self.enter_context(Curves(run.root)), model.export
        self.best = BestPolicy(
            run.root, baseline.corpus, baseline.scope, run.progress, export, run.whole_corpus
        )
        # Each program under the best network, if tuning is going to start from that.
        self.best_builds: Sequence[Build] = ()
        self._is_sample = baseline.corpus.is_sample
        self._round = self._saved.round if self._saved else 0
        # The compiles that had ended when the network last changed.
        self._compiles_learned_from = len(baseline.corpus.modules)
        self._shown_gain = 0.0
        self._last_measured: Network | None = None

    def run(self) -> Evaluation:
        """Trains until the rounds or the time run out."""
        self.start()
        for _ in self.rounds():
            pass
        return self.finish()

    def rounds(self) -> Iterator[None]:
        """Yields before each round, so that the caller can stop."""
        learner = self._learner
        while self._limit is None or self._round < self._limit:
            yield
            budget = self._time_to_learn()
            if (due := learner.plan_round(budget)) is None:
                return
            scalars = learner.step(self._start_measuring(learner.checkpoint.current, due), budget)
            self._round += 1
            self._save(scalars)

    def finish(self) -> Evaluation:
        """The best policy's sizes. Raises `NoWorkingPolicy` if there is none."""
        if scalars := self._learner.finish():
            self._save(scalars)
        self._measure(self._learner.checkpoint.current)
        return self.best.evaluation()

    def start(self) -> None:
        """Chooses the first network, and measures what there is to compare it with."""
        learner, best, progress = self._learner, self.best, self._run.progress
        settings, saved = self._run.settings, self._saved
        rng = np.random.default_rng(self._run.seed)
        samples = [program.sites(rng) for program in self._programs]
        sites, by_heuristic = map(np.concatenate, zip(*samples, strict=True))
        learner.prepare(self._programs, saved)

        if saved:
            warm_start.announce_resuming(learner.unit, saved.round, self._limit, settings, progress)
        else:
            first = warm_start.network_or_answers(
                settings, self._names, sites, by_heuristic, progress
            )
            if not isinstance(first, Network) and (guess := self._first_guess_if_it_gains()):
                first = guess
            if not isinstance(first, Network):
                progress.stage("Cloning")
                learner.keep_workers_busy(self._time_to_learn())
                first = cloning.clone(self._names, sites, first, settings, rng)
            saved = Checkpoint(0, first, first)
        is_warm = settings.training.warmstart_policy_dir
        best.note_origin(saved.anchor, evaluation.WARM_START if is_warm else evaluation.CLONE)

        progress.stage("Training")
        if not best.network:
            # A policy that is already there stays until one beats it on today's corpus.
            self._measure(best.incumbent or saved.anchor)
        if not best.network or best.evaluation().score < _HARMFUL_SCORE:
            fault = "is worse than the heuristic" if best.network else "fails to compile or link"
            progress.say(f"That policy {fault} here, so the heuristic's clone competes.")
            clone = cloning.clone(self._names, sites, by_heuristic, settings, rng)
            best.note_origin(clone, evaluation.CLONE)
            self._measure(clone)
        if self._saved:
            self._measure(saved.current)
        if best.network and saved.current in best.failed:
            # Nothing can be learned around a network that does not build.
            anchor = saved.anchor if self._saved else best.network
            saved = dataclasses.replace(saved, anchor=anchor, current=best.network)
        learner.checkpoint = saved

    def _first_guess_if_it_gains(self) -> Network | None:
        guess, settings = self._run.first_guess, self._run.settings
        if not guess or self.best.incumbent or warm_start.is_chosen_by(settings):
            return None
        self._run.progress.stage("Compiling with the bundled network")
        self.best.note_origin(guess, evaluation.FIRST_GUESS)
        self._measure(guess)
        return self.best.network

    def _measure(self, network: Network) -> None:
        if network != self._last_measured:
            list(self._start_measuring(network, self._programs))

    def _start_measuring(
        self, network: Network, programs: Sequence[ProgramState]
    ) -> Iterator[ProgramState]:
        """Starts their builds. Once all programs have been read from the result, the network is a
        candidate for the best."""

        def link(program: ProgramState, pending: PendingBuild) -> ProgramState:
            unlinked = pending.wait()
            for compiled in unlinked.failures:
                self._run.progress.failure(compiled)
            program.update(unlinked)
            return program

        def in_turn(linked: Iterator[ProgramState]) -> Iterator[ProgramState]:
            yield from linked
            results = (each.result for each in programs if not each.is_broken)
            self._plot({f"gain/{result.name}": 100 * result.gain for result in results})
            if len(programs) == len(self._programs):
                self._consider(network)

        # The largest first, so that the others compile while it is linked.
        programs = sorted(programs, key=lambda each: -each.result.baseline_bytes)
        started = [self._builder.start(each.build, Policy(network)) for each in programs]
        return in_turn(self._builder.threads.map(link, programs, started))

    def _consider(self, network: Network) -> None:
        best, self._last_measured = self.best, network
        if any(program.is_broken for program in self._programs):
            best.reject(network)
            return
        measured = Evaluation(
            tuple(program.result for program in self._programs),
            self._run.budget.elapsed(),
            self._compiles_learned_from,
            best.origin_of(network),
            self._is_sample,
        )
        builds = [program.build for program in self._programs]
        if best.consider(network, measured):
            self.best_builds = builds if self._run.for_tuning else ()
            if not self._run.for_tuning:
                self._run.progress.gain(measured.gain)
            elif measured.total_gain > self._shown_gain:
                self._shown_gain = measured.total_gain  # As tuning goes on to count it.
                self._run.progress.gain(self._shown_gain)
        if best.network:
            self._plot(
                {"gain/mean": 100 * measured.gain, "gain/best": 100 * best.evaluation().gain}
            )

    def _time_to_learn(self) -> Budget:
        """What is left once the last measure and its export are provided for."""
        seconds = [each for program in self._programs for each in program.build.seconds]
        workers = self._builder.credit_workers.workers_fed
        reserve = time_plan.with_safety(time_plan.wall_seconds(seconds, workers))
        export = 0 if self._run.for_tuning else time_plan.EXPORT_SECONDS
        return self._run.budget.part(reserve=reserve + export)

    def _save(self, scalars: Scalars) -> None:
        self._compiles_learned_from = self._builder.executor.finished
        self._plot({**scalars, "work/compiles": self._compiles_learned_from})
        checkpoint = dataclasses.replace(self._learner.checkpoint, round=self._round)
        checkpoint.write(self._run.root, self._names)
        self._learner.checkpoint = checkpoint

    def _plot(self, scalars: Scalars) -> None:
        if self._curves:
            self._curves.add(self._round, scalars)
