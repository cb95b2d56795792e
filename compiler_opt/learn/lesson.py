"""The two ends of a trial, planning it and learning from it, as functions that analysts can run."""

import dataclasses
import functools
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from compiler_opt.build.build import Build
from compiler_opt.build.credit_workers import Filed, Packed
from compiler_opt.build.linker import Linker
from compiler_opt.build.runner import Compiled
from compiler_opt.learn import labels
from compiler_opt.learn.labels import Labels
from compiler_opt.policy.network import Network
from compiler_opt.policy.protocol import Policy
from compiler_opt.search import trial
from compiler_opt.search.inlining import ChangeStats, Explorer, Flip


class Plan(NamedTuple):
    # All flips as one, which is all that compiling needs.
    whole: Flip
    flips: Packed[list[Flip]]

    @classmethod
    def of(cls, flips: list[Flip]) -> "Plan":
        answers = {key: inline for flip in flips for key, inline in flip.answers.items()}
        return cls(Flip(answers, frozenset(), 0, frozenset()), Packed(flips))


class Planner(Explorer):
    """One of `shares` that plan at the same time. Each starts with candidates of its own."""

    def __init__(
        self, base: Build, policy: Policy, experience: ChangeStats, share: int = 0, shares: int = 1
    ) -> None:
        margins = None
        if isinstance(policy, Network):
            margins = functools.partial(policy.margins, base.names)
        super().__init__(base, experience, margins)
        self._share, self._shares = share, shares

    def best_first(self, rng: np.random.Generator) -> Iterator[int]:
        ranked = np.fromiter(super().best_first(rng), np.int64)
        others = ranked % self._shares != self._share
        return iter(ranked[np.argsort(others, kind="stable")].tolist())


def plan(
    _: Linker,
    base: Filed[Build],
    policy: Policy,
    past: Packed[ChangeStats],
    share: tuple[int, int],
    count: int,
    rng: np.random.Generator,
) -> tuple[list[Plan], dict[int, int]]:
    """Also returns the tries that the plans add to `past`."""
    experience = past.unpack()
    before = dict(experience.tries)
    planner = Planner(base.value, policy, experience, *share)
    plans = [Plan.of(planner.plan(rng)) for _ in range(count)]
    changed = experience.tries.items() - before.items()
    return plans, {identity: tries - before.get(identity, 0) for identity, tries in changed}


@dataclasses.dataclass(frozen=True)
class Lesson:
    labels: Labels
    # Of this trial alone.
    experience: ChangeStats
    # By the flips that paid.
    bytes_saved: float


def draw(
    linker: Linker,
    base: Filed[Build],
    packed: Packed[list[Flip]],
    results: Mapping[int, Compiled],
    credit_cap: float,
) -> Lesson:
    flips, experience = packed.unpack(), ChangeStats()
    build, findings = trial.conclude(linker, base.value, {}, results)
    savings = [credit.saved for credit in trial.credits(base.value, flips, build, findings)]
    for flip, saved in zip(flips, savings, strict=True):
        experience.record(flip, saved)
    found = labels.from_findings(base.value, build, findings, credit_cap)
    return Lesson(found, experience, sum(saved for saved in savings if saved > 0))
