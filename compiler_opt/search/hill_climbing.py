"""Hill climbing on one program: try many flips, keep those that paid, confirm by the real link."""

import collections
import dataclasses
from collections.abc import Sequence

import numpy as np

from compiler_opt.build.build import Build
from compiler_opt.build.deployed import Deployed
from compiler_opt.build.executor import Executor
from compiler_opt.build.guard import Guard
from compiler_opt.policy.network import Network
from compiler_opt.search.inlining import ChangeStats, Explorer, Flip
from compiler_opt.search.trial import Trial

# Trials between confirmations. More would save builds, but their winners collide more.
_TRIALS_PER_STEP = 3
# Flips in one function are combined for as long as they keep this part of their separate savings.
_ADDS_UP = 0.5
_BUILDS_PER_CONFIRMATION = 2
_MAX_GROUPS = 16
_MIN_BARREN_TRIALS = 40


@dataclasses.dataclass(frozen=True)
class _Winner:
    flip: Flip
    saved: float


class Search:
    def __init__(
        self,
        pool: Executor,
        build: Build,
        policy: Deployed,
        network: Network | None,
        baseline: Build,
        guard: Guard,
        seed: Sequence[int],
    ) -> None:
        """`build` is the program under `policy`. `network` tells which decisions are close.

        No program may grow past its size in `baseline`, or fail `guard`.
        """
        self._baseline = baseline
        self._guard = guard
        self._pool = pool
        self.build = build
        self.policy = policy
        self._network = network
        self._rng = np.random.default_rng(seed)
        self.experience = ChangeStats()
        self._trials: list[Trial] = []
        self._winners: list[_Winner] = []
        self._explorer: Explorer | None = None
        # Winners that collided with better ones, to try again beside those.
        self._retries: list[_Winner] = []
        # The functions that the last confirmation changed.
        self._changed: frozenset[int] = frozenset()
        self._combine = True
        # Groups of winners that await their build, the next one last.
        self._groups: collections.deque[list[_Winner]] = collections.deque(maxlen=_MAX_GROUPS)
        # The answers of flips that won by credit, but by themselves did not shrink the link.
        self._refuted: list[dict[int, bool]] = []
        # Trials until the program last got smaller, and since.
        self._fruitful = self._barren = 0

    @property
    def exhausted(self) -> bool:
        """Whether more time is unlikely to help. Late gains come ever further apart."""
        if not any(compiled.decisions for compiled in self.build.compiles):
            return True
        return self._barren >= max(_MIN_BARREN_TRIALS, self._fruitful)

    def step(self, max_trials: float) -> bool:
        """Runs trials, then confirms their winners. Returns whether the program got smaller.

        The last trial overlaps the confirmation, which keeps the cores busy; its winners wait
        for the next step.
        """
        # A few large modules cannot fill the cores, but several builds of them can.
        slowest = max(compiled.seconds for compiled in self.build.compiles)
        to_fill = int(np.ceil(self._pool.workers * slowest / max(self.build.seconds, 1e-9)))
        count = int(min(max_trials, max(_TRIALS_PER_STEP, 2 * to_fill)))
        late = min(to_fill, count // 2) if max_trials >= count + 1 else 0
        for _ in range(count - late):
            self._start_trial()
        early, self._trials = self._trials, []
        for each in early:
            if each is early[-1]:
                for _ in range(late):
                    self._start_trial()
            self._collect(each)
        return self._confirm()

    @property
    def seconds_pending(self) -> float:
        return sum(each.seconds_left for each in self._trials)

    def _start_trial(self) -> None:
        if self._explorer is None:
            self._explorer = Explorer(self.build, self.experience, self._margins, thorough=True)
        again, self._retries = _compatible(self._retries, combine=False)
        flips = self._explorer.plan(self._rng, [winner.flip for winner in again])
        self._trials.append(Trial(self._pool, self.build, self.policy, flips))

    def _margins(self, features: np.ndarray) -> np.ndarray:
        if self._network is None:
            return np.zeros(len(features))
        return self._network.margins(self.build.names, features)

    def _collect(self, finished: Trial) -> None:
        build, findings = finished.finish()
        savings = [each.saved - each.disputed for each in finished.credits(build, findings)]
        # CalleeCredit the harmful winners here saves the build that would fail to confirm them.
        suspects = (max(savings, default=0) >= 1 and self._guard.suspects(build)) or frozenset()
        for flip, saved in zip(finished.flips, savings, strict=True):
            saved = saved if suspects.isdisjoint(flip.functions) else 0
            self.experience.record(flip, saved)
            # Winning again by the same credit, a refuted flip would only spoil its company.
            if saved >= 1 and not any(
                each.items() <= flip.answers.items() for each in self._refuted
            ):
                outdated = finished.base is not self.build and self._changed & flip.functions
                (self._retries if outdated else self._winners).append(_Winner(flip, saved))
        self._barren += 1

    def _confirm(self) -> bool:
        """Applies the winners together. If that does not pay, tries those that still did."""
        winners, collided = _compatible(self._winners, self._combine)
        self._winners = []
        self._retries += collided
        if winners:
            self._groups.append(winners)
        for _ in range(_BUILDS_PER_CONFIRMATION):
            if self._groups and self._adopt(self._groups.pop()):
                return True
        return False

    def _adopt(self, winners: list[_Winner]) -> bool:
        """Makes the flips if together they pay. Otherwise notes which of them to try next."""
        test = Trial(self._pool, self.build, self.policy, [winner.flip for winner in winners])
        build, findings = test.finish()
        # An aligned section after the code hides small savings until they add up.
        gained = self.build.size - build.size or _code_bytes(self.build) - _code_bytes(build)
        self._combine &= gained >= _ADDS_UP * sum(winner.saved for winner in winners)
        if test.complete and gained > 0 and build.within(self._baseline):
            if (suspects := self._guard.suspects(build)) is not None:
                self._separate(winners, suspects)
                return False
            self.build, self.policy, self._explorer = build, test.policy, None
            self._changed = frozenset().union(*(winner.flip.functions for winner in winners))
            self.experience.age(0.8)
            self._fruitful, self._barren = self._fruitful + self._barren, 0
            return True
        if build is self.build:
            self._separate(winners, frozenset())  # The link failed.
            return False
        savings = [each.saved for each in test.credits(build, findings)]
        paid = [winner for winner, saved in zip(winners, savings, strict=True) if saved > 0]
        if 0 < len(paid) < len(winners):
            self._groups.append(paid)
        elif len(paid) > 1:
            # Credit is wrong about some, as when their cost is in data. Halving finds which.
            self._groups += [paid[len(paid) // 2 :], paid[: len(paid) // 2]]
        elif paid:
            self._refuted.append(paid[0].flip.answers)
        return False

    def _separate(self, winners: list[_Winner], suspects: frozenset[int]) -> None:
        """Some of `winners` do harm. Those that touch no suspect are tried first, by themselves."""
        touching = [each for each in winners if not suspects.isdisjoint(each.flip.functions)]
        others = [each for each in winners if suspects.isdisjoint(each.flip.functions)]
        if not touching:
            touching, others = winners, []
        if len(touching) == 1:
            self._refuted.append(touching[0].flip.answers)
        else:
            self._groups += [touching[len(touching) // 2 :], touching[: len(touching) // 2]]
        if others:
            self._groups.append(others)


def _code_bytes(build: Build) -> int:
    return sum(placement.size for placement in set(build.layout.values()))


def _compatible(winners: Sequence[_Winner], combine: bool) -> tuple[list[_Winner], list[_Winner]]:
    """The best that can go in one build, and the others.

    None may change another's callee. Without `combine`, they may not share a caller either.
    """
    callees: set[int] = set()
    changed: set[int] = set()
    chosen, others = [], []
    for winner in sorted(winners, key=lambda winner: -winner.saved):
        flip = winner.flip
        apart = changed.isdisjoint(flip.callees if combine else flip.functions)
        if apart and callees.isdisjoint(flip.functions):
            callees |= flip.callees
            changed |= flip.functions
            chosen.append(winner)
        else:
            others.append(winner)
    return chosen, others
