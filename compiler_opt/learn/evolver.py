"""`es_trainer`'s loop: perturb, build, step, measure, save."""

import collections
import dataclasses
import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from compiler_opt.build.baseline import Baseline
from compiler_opt.build.executor import Executor
from compiler_opt.build.progress import Budget, Progress
from compiler_opt.build.runner import Compiled, Record
from compiler_opt.corpus.corpus import Program
from compiler_opt.export.tensorboard import Curves
from compiler_opt.learn import best_policy, cloning, es_gradient, export, subspace, warm_start
from compiler_opt.learn.checkpoint import Checkpoint
from compiler_opt.learn.evaluation import Evaluation, ProgramResult
from compiler_opt.learn.rebuild import Rebuild
from compiler_opt.learn.search_state import SearchState
from compiler_opt.learn.settings import Settings
from compiler_opt.policy.network import Network

_SITE_SAMPLE = 40_000
# Perturbations whose flips are counted to scale the noise.
_PROBES = 16
# With a smaller share of its pairs built, a step would be mostly noise.
_QUORUM = 0.4
# Measuring a policy takes at most one compile in this many.
_COMPILES_PER_MEASURED = 4
# Pairs in flight hold this many compiles per worker, so that memory does not grow with the pairs.
_BACKLOG = 8
# A build under a new policy may take longer than the last one did.
_SAFETY = 1.3


@dataclasses.dataclass
class _Subject:
    """A program, and its latest build."""

    program: Program
    compiles: Sequence[Compiled]
    baseline_bytes: int

    @property
    def asked(self) -> list[int]:
        """The modules that a policy can change."""
        return [index for index, compiled in enumerate(self.compiles) if compiled.decisions]


class _Pair(NamedTuple):
    noise: np.ndarray
    subject: _Subject
    # Turns bytes of the pair's modules into percent of the whole program.
    percent_per_byte: float
    plus: Rebuild
    minus: Rebuild


class Evolver:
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
        self._champion = best_policy.BestPolicy(root, self._names, self._features, observer)
        self._saved = Checkpoint.read(root, self._names)
        self._round = self._saved.round if self._saved else 0
        # What the latest builds are of, and whether the last attempt at one failed.
        self._built: Network | None = None
        self._broken = False
        self._link_seconds = 0.0

    def run(self, baseline: Baseline) -> Evaluation:
        """Trains until the steps or the time run out."""
        steps = self._settings.evolution.steps
        with Curves(self._root) as self._curves:
            state = sound = self._start(baseline)
            interval = self._steps_per_measure()
            while (steps is None or self._round < steps) and self._spare_seconds() > 0:
                state = self._step(state)
                self._round += 1
                if self._round % interval == 0:
                    was_broken = self._broken
                    self._measure(state.network)
                    if self._broken and not was_broken:
                        # Pairs around a policy that does not build would all be dropped.
                        state, self._broken = sound, False
                    sound = state
                self._save(state)
            self._measure(state.network)
        return self._champion.best

    def _start(self, baseline: Baseline) -> SearchState:
        """Ends with a measured policy in `saved_policy`, if one builds the programs."""
        settings, rng = self._settings, np.random.default_rng(self._seed)
        self._sampled = baseline.sampled
        self._subjects = [
            _Subject(program, compiles, self._pool.link(compiles, program.links).size)
            for program, compiles in baseline.programs
        ]
        sites, heuristic = self._sites(rng)

        def clone(answers: np.ndarray) -> Network:
            return cloning.cloned(self._names, sites, answers, settings, rng).network()

        if self._saved:
            progress = ("step", self._round, settings.evolution.steps)
            warm_start.announce_resuming(*progress, settings, self._observer)
        else:
            first = warm_start.network_or_answers(
                settings, self._names, sites, heuristic, self._observer
            )
            if not isinstance(first, Network):
                self._observer.stage("Cloning")
                first = clone(first)
            self._saved = Checkpoint(0, first, first)
        warm = settings.training.warmstart_policy_dir
        origin = best_policy.WARM_START if warm else best_policy.CLONE
        self._observer.stage("Training")
        self._champion.open(
            baseline, self._saved.anchor, origin, self._measure, lambda: clone(heuristic)
        )
        current = self._saved.current
        self._measure(current)
        restored = SearchState.restore(self._saved)
        if self._broken and self._champion.network:
            # Pairs around a policy that does not build would all be dropped.
            current, restored, self._broken = self._champion.network, None, False
        state = restored or SearchState.origin(
            subspace.Subspace.fit(
                current,
                self._names,
                subspace.distinct(current, self._names, self._sites(rng)[0]),
                settings.evolution.dimensions,
            )
        )
        self._save(state)
        return state

    def _step(self, state: SearchState) -> SearchState:
        settings, space = self._settings.evolution, state.space
        # Seeded by the step, so that a resumed run goes on as an unbroken one would.
        rng = np.random.default_rng([self._seed, self._round + 1])
        sites = subspace.distinct(space.start, self._names, self._sites(rng)[0])
        shifts = rng.normal(size=(_PROBES, space.dimensions)) @ space.effects(self._names, sites).T
        margins = state.network.margins(self._names, sites)
        scale = es_gradient.noise_scale(margins, shifts, settings.flip_share)

        noise, differences = self._compare_pairs(state, scale, rng)
        scalars = {"evolution/noise": scale, "evolution/pairs": np.count_nonzero(differences)}
        self._curves.add(self._round + 1, {**scalars, "work/compiles": self._pool.finished})
        if len(differences) < _QUORUM * settings.pairs:
            return state
        gradient = es_gradient.antithetic_gradient(
            noise, differences, settings.normalize_rewards, settings.top_pairs
        )
        return state.stepped(gradient, scale, settings)

    def _compare_pairs(
        self, state: SearchState, scale: float, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """The noise of each pair that built in time, and how much better its plus half did."""
        left = self._settings.evolution.pairs
        waiting: collections.deque[_Pair] = collections.deque()
        noise, differences = [], []
        while waiting or left:
            backlog = sum(2 * len(pair.plus.compiles) for pair in list(waiting)[1:])
            if self._spare_seconds() <= 0:
                left = 0
            if left and backlog < _BACKLOG * self._pool.workers:
                waiting.append(self._pair(state, scale, rng))
                left -= 1
            elif waiting:
                pair = waiting.popleft()
                halves = (pair.plus, pair.minus)
                # Both must be waited for, since that is what cancels a late one.
                built = [half.wait(self._spare_seconds()) and not half.failures for half in halves]
                plus, minus = (h.size(pair.subject.program) if all(built) else None for h in halves)
                if plus is not None and minus is not None:
                    noise.append(pair.noise)
                    differences.append((minus - plus) * pair.percent_per_byte)
        return np.reshape(noise, (-1, state.space.dimensions)), np.array(differences)

    def _pair(self, state: SearchState, scale: float, rng: np.random.Generator) -> _Pair:
        """Starts to build some modules of one program, on either side of the position.

        They are linked by themselves. Among the unchanged rest of the program, inlining a shared
        callee would never seem to pay, because the other modules keep it alive.
        """
        subject = self._subjects[rng.integers(len(self._subjects))]
        batch, asked = subject.compiles, subject.asked
        count = min(self._settings.evolution.modules_per_pair or len(asked), len(asked))
        if count < len(asked):
            batch = [batch[index] for index in np.sort(rng.choice(asked, count, replace=False))]
        noise = rng.normal(size=state.space.dimensions)
        plus, minus = (
            Rebuild(self._pool, batch, state.space.network(position), Record.NOTHING)
            for position in (state.position + scale * noise, state.position - scale * noise)
        )
        return _Pair(noise, subject, 100 * len(asked) / count / subject.baseline_bytes, plus, minus)

    def _measure(self, network: Network) -> None:
        """Builds all programs under `network`, and offers it as the best."""
        if self._built and network.same_as(self._built):
            return
        rebuilds = [
            Rebuild(self._pool, subject.compiles, network, Record.FEATURES)
            for subject in self._subjects
        ]
        # Until a policy has built, each is measured whatever the time: the result is about it.
        budget = self._budget if self._champion.candidates else Budget()
        ended = [each.wait(budget.remaining() - export.SECONDS) for each in rebuilds]
        if not all(ended):
            return
        started, results, self._broken = self._budget.elapsed(), [], False
        for subject, rebuild in zip(self._subjects, rebuilds, strict=True):
            for compiled in rebuild.failures:
                self._observer.failure(compiled)
            size = rebuild.size(subject.program)
            if size is None or rebuild.failures:
                self._broken = True
            else:
                results.append(ProgramResult(subject.program.name, subject.baseline_bytes, size))
        self._link_seconds = self._budget.elapsed() - started
        if not self._broken:
            self._built = network
            for subject, rebuild in zip(self._subjects, rebuilds, strict=True):
                subject.compiles = rebuild.compiles
        origin = self._champion.origin_of(network)
        standing = Evaluation(
            tuple(results), self._budget.elapsed(), self._pool.finished, origin, self._sampled
        )
        scalars = {f"gain/{result.name}": 100 * result.gain for result in results}
        scalars |= self._champion.consider(network, standing, self._broken)
        self._curves.add(self._round, scalars)

    def _save(self, state: SearchState) -> None:
        assert self._saved
        self._saved = state.stored_in(dataclasses.replace(self._saved, round=self._round))
        self._saved.write(self._root, self._names)

    def _compiles(self) -> list[Compiled]:
        return [compiled for subject in self._subjects for compiled in subject.compiles]

    def _features(self) -> np.ndarray:
        return np.concatenate([compiled.decisions.features for compiled in self._compiles()])

    def _sites(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """The features and answers of a sample of the latest builds' call sites."""
        recorded = [compiled.decisions for compiled in self._compiles()]
        share = _SITE_SAMPLE / sum(map(len, recorded))
        picks = [(each, rng.random(len(each)) < share) for each in recorded]
        return (
            np.concatenate([each.features[rows] for each, rows in picks]),
            np.concatenate([each.inlined[rows] for each, rows in picks]),
        )

    def _steps_per_measure(self) -> int:
        settings = self._settings.evolution
        modules = [len(subject.asked) for subject in self._subjects]
        per_pair = np.minimum(modules, settings.modules_per_pair or modules).mean()
        per_step = 2 * settings.pairs * per_pair
        return math.ceil((_COMPILES_PER_MEASURED - 1) * sum(modules) / per_step)

    def _spare_seconds(self) -> float:
        """Wall time left for pairs, before the last measure and export."""
        seconds = [compiled.seconds for compiled in self._compiles()]
        build = sum(seconds) / self._pool.workers + max(seconds) + self._link_seconds
        return self._budget.remaining() - _SAFETY * build - export.SECONDS
