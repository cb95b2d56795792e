"""One program's part in training: its latest build, the trials on it, and what they taught."""

import collections
import dataclasses
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from compiler_opt.build.build import PER_MODULE, Build
from compiler_opt.build.credit_workers import Filed, Packed
from compiler_opt.build.deployed import Deployed
from compiler_opt.build.executor import Executor
from compiler_opt.build.progress import Progress
from compiler_opt.build.runner import Compiled, Job
from compiler_opt.corpus.corpus import Program
from compiler_opt.learn import labels, lesson
from compiler_opt.learn.evaluation import ProgramResult
from compiler_opt.learn.labels import Labels
from compiler_opt.learn.settings import TrainingSettings
from compiler_opt.policy.network import Network
from compiler_opt.policy.protocol import Heuristic, Policy
from compiler_opt.policy.sites import KeyLevel
from compiler_opt.process.cancellation import ProcessFailed
from compiler_opt.search import trial
from compiler_opt.search.inlining import ChangeStats
from compiler_opt.search.trial import FOR_CREDIT, Trial

_MIN_MODULES_TO_HOLD_OUT = 10
_SITE_SAMPLE = 20_000
_PLANS_AT_ONCE = 4


@dataclasses.dataclass(frozen=True)
class Sizes:
    """Linked bytes of a whole program, and of its held-out modules alone (0 without any)."""

    whole: int
    held_out: int


def _held_out(compiles: Sequence[Compiled], fraction: float) -> set[str]:
    """Chosen by name, so that the same modules stay unseen when a run resumes."""
    # The largest quarter holds too much of the program to go without labels.
    asked = sorted((c for c in compiles if c.decisions), key=lambda c: c.module.bitcode_bytes)
    if len(asked) < _MIN_MODULES_TO_HOLD_OUT:
        return set()
    names = [compiled.module.name for compiled in asked[: 3 * len(asked) // 4]]
    names.sort(key=lambda name: zlib.crc32(name.encode(errors="replace")))
    return set(names[: int(np.ceil(fraction * len(asked)))])


class Course:
    def __init__(
        self,
        program: Program,
        pool: Executor,
        baseline: Sequence[Compiled],
        settings: TrainingSettings,
        rng: np.random.Generator,
        observer: Progress,
    ) -> None:
        self.name = program.name
        self._program = program
        self._pool = pool
        self._settings = settings
        self._rng = rng
        self._observer = observer
        self.modules = len(baseline)
        self._previous: tuple[Build, Policy] | None = None
        # A real link needs all its modules.
        self.held_out = _held_out(baseline, 0 if program.links else settings.held_out_fraction)
        self.labels = Labels.empty(len(pool.toolchain.features))
        # The labels that arrived since the network last learned.
        self.fresh = self.labels
        self.experience = ChangeStats()
        self.trials_since_measure = 0
        # The share of the program that recent trials found to save.
        self.recent_yield = 0.01
        self._policy: Policy = Heuristic()
        self._trials: collections.deque[tuple[Trial, Callable[[], lesson.Lesson]]] = (
            collections.deque()
        )
        self._planner: lesson.Planner | None = None
        self._adopt(baseline)
        if self._base.unsized:
            observer.say(f"{self.name}: {PER_MODULE}")
        self.baseline = self.sizes
        self.broken = False
        # Roughly seconds per build, but without a clock, so that a seeded run repeats.
        self.cost = 0.015 * len(baseline) + 17e-6 * self.sizes.whole + 15e-5 * len(self._base.keys)
        sizes = [compiled.module.bitcode_bytes for compiled in baseline]
        self.cost_of_largest = self.cost * max(sizes) / sum(sizes)

    @property
    def gain(self) -> float:
        return 1 - self.sizes.whole / self.baseline.whole

    @property
    def seconds_per_build(self) -> float:
        return sum(compiled.seconds for compiled in self._compiles)

    @property
    def slowest(self) -> float:
        return max(compiled.seconds for compiled in self._compiles)

    def core_seconds_alone(self, workers: int) -> float:
        """What a build takes from `workers` that have nothing else to do while it lasts."""
        return max(self.seconds_per_build, workers * self.slowest)

    @property
    def seconds_pending(self) -> float:
        return sum(each.seconds_left for each, _ in self._trials)

    @property
    def exploring(self) -> bool:
        return bool(self._trials)

    def result(self) -> ProgramResult:
        before, after = self.baseline, self.sizes
        return ProgramResult(
            self.name,
            before.whole,
            after.whole,
            before.held_out,
            after.held_out,
            len(self.held_out),
        )

    def sites(self) -> tuple[np.ndarray, np.ndarray]:
        """The features and answers of a sample of the latest build's call sites."""
        rows = self._rng.permutation(len(self._base.keys))[:_SITE_SAMPLE]
        return self._base.features(rows), self._base.column("inlined")[rows]

    def features(self) -> np.ndarray:
        return np.concatenate([compiled.decisions.features for compiled in self._compiles])

    def distinct_sites(self) -> tuple[np.ndarray, float]:
        """The features of a sample of distinct sites, and how many sites each one stands for."""
        rows = np.unique(self._base.keys[:, KeyLevel.EXACT], return_index=True)[1]
        sample = self._rng.permutation(rows)[:_SITE_SAMPLE]
        return self._base.features(sample), len(rows) / max(len(sample), 1)

    def measure(self, network: Network, meanwhile: int = 0) -> None:
        """Builds the program under `network`. Later trials start from that build.

        `meanwhile` trials of the last build keep the workers busy until this one is linked.
        """
        names = self._pool.toolchain.features
        # Clang is deterministic: where every answer stays, so does the object.
        stale = [
            index
            for index, compiled in enumerate(self._compiles)
            if not network.agrees(names, compiled.decisions.features, compiled.decisions.inlined)
        ]
        jobs = [
            Job(compiled.module, network, record=FOR_CREDIT, timeout=trial.patience(compiled))
            for compiled in (self._compiles[index] for index in stale)
        ]
        futures = self._pool.submit(jobs)
        self.explore(meanwhile)
        self.collect(leave=meanwhile)
        compiles = list(self._compiles)
        self.broken = False
        for index, future in zip(stale, futures, strict=True):
            if (compiled := future.result()).ok:
                compiles[index] = compiled
            else:
                self.broken = True
                self._observer.failure(compiled)
        previous = (self._base, self._policy)
        try:
            if stale:
                self._adopt(compiles)
        except ProcessFailed:
            self.broken = True  # As when the image outgrew its memory region.
            return
        self._previous = previous
        self._policy, self._planner = network, None
        self.trials_since_measure = 0
        self.labels = self.labels.scaled(self._settings.label_decay)
        self.experience.age(0.7)

    def explore(self, count: int) -> None:
        """Starts `count` trials in the background."""
        if not len(self._base.keys):
            return
        analysts = self._pool.analysts.needed_for(self._pool.workers)
        aside = analysts > 0
        for plan in self._plan_aside(count, analysts) if aside else self._plan(count):
            started = Trial(
                self._pool, self._base, Deployed(self._policy), [plan.whole], sealed=aside
            )
            self._trials.append((started, self._lesson_of(started, plan, aside)))
            self.trials_since_measure += 1

    def _plan(self, count: int) -> Iterator[lesson.Plan]:
        for _ in range(count):
            if self._planner is None:
                self._planner = lesson.Planner(self._base, self._policy, self.experience)
            yield lesson.Plan.of(self._planner.plan(self._rng))

    def _plan_aside(self, count: int, analysts: int) -> Iterator[lesson.Plan]:
        """In waves, so that trials start early and each wave knows what the last one tries."""
        while count:
            wave = min(count, analysts * _PLANS_AT_ONCE)
            count -= wave
            shares = min(wave, analysts)
            common = (lesson.plan, self._filed, self._policy, Packed(self.experience))
            futures = [
                self._pool.analysts.submit(
                    *common, (share, shares), len(range(share, wave, shares)), rng
                )
                for share, rng in enumerate(self._rng.spawn(shares))
            ]
            for future in futures:
                plans, tried = future.result()
                for identity, tries in tried.items():
                    self.experience.tries[identity] = self.experience.tries.get(identity, 0) + tries
                yield from plans

    def _lesson_of(
        self, started: Trial, plan: lesson.Plan, aside: bool
    ) -> Callable[[], lesson.Lesson]:
        base = self._filed

        def arguments() -> tuple[Any, ...]:
            return base, plan.flips, started.take_results(), self._settings.credit_cap

        if aside:
            return self._pool.analysts.submit_when_ready(lesson.draw, arguments).result
        return lambda: lesson.draw(self._pool, *arguments())

    def review(self) -> None:
        """Labels the decisions that the last update changed: the two builds are a free trial."""
        if not self._previous:
            return
        (before, policy), self._previous = self._previous, None
        if isinstance(policy, Network):
            names = self._base.names
            old = [policy.margins(names, c.decisions.features) > 0 for c in self._base.compiles]
            changed = np.concatenate(old) != self._base.column("inlined")
            findings = trial.compare(before, self._base, changed)
            self._learn(
                labels.from_findings(before, self._base, findings, self._settings.credit_cap)
            )

    def collect(self, leave: int = 0) -> None:
        """Waits for the trials, but for the last `leave`, and keeps what they found."""
        found = []
        while len(self._trials) > leave:
            drawn = self._trials.popleft()[1]()
            self.experience.saved += drawn.experience.saved
            self.experience.functions += drawn.experience.functions
            self.recent_yield += 0.5 * (drawn.bytes_saved / self.baseline.whole - self.recent_yield)
            found.append(drawn.labels)
        if found:
            self._learn(*found)

    def to_arrays(self, prefix: str) -> dict[str, np.ndarray]:
        return self.labels.to_arrays(prefix) | self.experience.to_arrays(prefix)

    def restore(self, arrays: Mapping[str, np.ndarray], prefix: str) -> None:
        if f"{prefix}tries" in arrays:
            self.labels = Labels.from_arrays(arrays, prefix)
            self.experience.restore(arrays, prefix)

    def _adopt(self, compiles: Sequence[Compiled]) -> None:
        seen = [compiled for compiled in compiles if compiled.module.name not in self.held_out]
        unseen = [compiled for compiled in compiles if compiled.module.name in self.held_out]
        self._base = Build.link(self._pool, seen, [self._program])
        self._filed = Filed(self._base, self._pool.manager.scratch)
        self._compiles = compiles
        if unseen:
            self.sizes = Sizes(self._pool.link(compiles).size, self._pool.link(unseen).size)
        else:
            self.sizes = Sizes(self._base.size, 0)

    def _learn(self, *new: Labels) -> None:
        self.fresh = self.fresh.updated(*new)[-self._settings.max_labels :]
        self.labels = self.labels.updated(*new)[-self._settings.max_labels :]
