"""Hill climbing on one program: try many flips, keep those that paid, confirm by the real link."""

import dataclasses
import operator
import os
from collections.abc import Sequence

import numpy as np

from compiler_opt.policy.network import Network
from compiler_opt.rollout.build import Build
from compiler_opt.rollout.deployed import Deployed
from compiler_opt.rollout.explore import Experience, Explorer, Flip
from compiler_opt.rollout.pool import Pool
from compiler_opt.rollout.trial import Trial

E = lambda k, d: type(d)(os.environ.get(k, d))
# Trials between confirmations. More would save builds, but their winners collide more.
_TRIALS_PER_STEP = E("TK", 3)


@dataclasses.dataclass(frozen=True)
class _Winner:
    flip: Flip
    saved: float


class Search:
    def __init__(
        self,
        pool: Pool,
        build: Build,
        policy: Deployed,
        network: Network | None,
        limits: Sequence[int],
        seed: Sequence[int],
    ) -> None:
        """`build` is the program under `policy`. `network` tells which decisions are close.

        No program may grow past its entry in `limits`.
        """
        self._limits = limits
        self._pool = pool
        self.build = build
        self.policy = policy
        self._network = network
        self._rng = np.random.default_rng(seed)
        self.experience = Experience()
        self._trials: list[Trial] = []
        self._winners: list[_Winner] = []
        self._explorer: Explorer | None = None
        # Trials in a row that found nothing.
        self.barren = 0

    def step(self, max_trials: int) -> bool:
        """Runs trials, then confirms their winners. Returns whether the program got smaller.

        The last trial overlaps the confirmation, which keeps the cores busy; its winners wait
        for the next step.
        """
        # A few large modules cannot fill the cores, but several builds of them can.
        slowest = max(compiled.seconds for compiled in self.build.compiles)
        to_fill = int(np.ceil(self._pool.workers * slowest / max(self.build.seconds, 1e-9)))
        count = min(max_trials, max(_TRIALS_PER_STEP, 2 * to_fill))
        late = min(to_fill, count // 2) if max_trials > count else 0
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
            self._explorer = Explorer(self.build, self.experience, self._margins, exact=True)
        flips = self._explorer.plan(self._rng)
        self._trials.append(Trial(self._pool, self.build, self.policy, flips))

    def _margins(self, features: np.ndarray) -> np.ndarray:
        if self._network is None:
            return np.zeros(len(features))
        return self._network.margins(self.build.names, features)

    def _collect(self, finished: Trial) -> None:
        savings = finished.savings(*finished.finish())
        for flip, saved in zip(finished.flips, savings, strict=True):
            self.experience.record(flip, saved)
        winners = [
            _Winner(*pair) for pair in zip(finished.flips, savings, strict=True) if pair[1] >= 1
        ]
        self._winners += winners
        self.barren = 0 if winners else self.barren + 1

    def _confirm(self) -> bool:
        """Applies the winners together. If some then lose, tries again without those."""
        flips = _compatible(self._winners)
        self._winners = []
        improved = False
        for attempt in range(2):
            if not flips:
                break
            test = Trial(self._pool, self.build, self.policy, flips)
            build, findings = test.finish()
            savings = test.savings(build, findings)
            lost = -sum(saved for saved in savings if saved < 0)
            gained = self.build.size - build.size
            if os.environ.get("V"):
                print("confirm", len(flips), gained, lost, build.size, self._pool.finished)
            fits = test.complete and all(map(operator.le, build.sizes, self._limits))
            if fits and gained > 0 and (attempt or gained > E("LOSTF", 0.3) * lost):
                self.build, self.policy, self._explorer = build, test.policy, None
                self.experience.age(0.8)
                # Taking the losers back is the first thing to try next.
                undo = [
                    _Winner(dataclasses.replace(flip, inline=not flip.inline), -saved)
                    for flip, saved in zip(flips, savings, strict=True)
                    if saved < 0 and E("UNDO", 1)
                ]
                self._winners += undo
                improved = True
                break
            flips = [flip for flip, saved in zip(flips, savings, strict=True) if saved > 0]
        return improved


def _compatible(winners: Sequence[_Winner]) -> list[Flip]:
    """The best flip about each callee. Flips in one caller mostly add up, so those all stay."""
    taken: set[int] = set()
    flips = []
    for winner in sorted(winners, key=lambda winner: -winner.saved):
        if taken.isdisjoint(winner.flip.callees):
            taken |= winner.flip.callees
            flips.append(winner.flip)
    return flips
