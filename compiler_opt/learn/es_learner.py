"""Learns by evolution strategies: builds pairs of opposite perturbations, and compares sizes."""

import collections
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from compiler_opt.build import time_plan
from compiler_opt.build.builder import Builder, PendingBuild
from compiler_opt.build.runner import Record
from compiler_opt.build.time_plan import Budget
from compiler_opt.learn import es_gradient
from compiler_opt.learn.checkpoint import Checkpoint
from compiler_opt.learn.es_state import EsState
from compiler_opt.learn.learner import Learner, Scalars
from compiler_opt.learn.program_state import ProgramState
from compiler_opt.learn.subspace import Subspace
from compiler_opt.policy.network import Network
from compiler_opt.policy.policy import Policy
from compiler_opt.settings import Settings

_SITE_SAMPLE = 40_000
# Perturbations whose changed answers are counted to scale the noise.
_PROBES = 16
# With a smaller share of its pairs built, a step would be mostly noise.
_QUORUM = 0.4
# Measuring the network takes at most one compile in this many.
_COMPILES_PER_MEASURED = 4
# Pairs in flight hold this many compiles per worker, so that memory does not grow with the pairs.
_BACKLOG = 8


class _Pair(NamedTuple):
    noise: np.ndarray
    # Turns bytes of the pair's modules into percent of the whole program.
    percent_per_byte: float
    plus: PendingBuild
    minus: PendingBuild


class EsLearner(Learner):
    unit = "step"
    sample_share = time_plan.EVOLUTION_SAMPLE_SHARE

    def __init__(self, builder: Builder, settings: Settings, seed: int) -> None:
        super().__init__(builder, settings, seed)
        self._evolution = settings.evolution
        # Where the search stands, and where it last stood with a network that built all programs.
        self._state: EsState | None = None
        self._last_working: EsState | None = None

    @staticmethod
    def limit_in(settings: Settings) -> int | None:
        return settings.evolution.steps

    def prepare(self, programs: Sequence[ProgramState], saved: Checkpoint | None) -> None:
        self._programs = programs
        modules = [sum(bool(c.decisions) for c in each.build.compiles) for each in programs]
        per_pair = np.minimum(modules, self._evolution.modules_per_pair or modules).mean()
        per_step = 2 * self._evolution.pairs * per_pair
        self._steps_per_measure = math.ceil((_COMPILES_PER_MEASURED - 1) * sum(modules) / per_step)

    def plan_round(self, budget: Budget) -> Sequence[ProgramState] | None:
        if budget.remaining() <= 0:
            return None
        is_due = self._state and self.checkpoint.round % self._steps_per_measure == 0
        return self._programs if is_due else []

    def step(self, measured: Iterator[ProgramState], budget: Budget) -> Scalars:
        # Seeded by the step, so that a resumed run goes on as an unbroken one would.
        rng = np.random.default_rng([self._seed, self.checkpoint.round + 1])
        programs = list(measured)
        state = self._state or EsState.restore(self.checkpoint) or self._first_state()
        if self._last_working and any(program.is_broken for program in programs):
            state = self._last_working  # Pairs around a network that fails would all be dropped.
        elif programs or not self._last_working:
            self._last_working = state

        sites, space = self._distinct_sites(state.space.start, rng), state.space
        shifts = rng.normal(size=(_PROBES, space.dimensions)) @ space.effects(self._names, sites).T
        margins = state.network.margins(self._names, sites)
        scale = es_gradient.noise_scale(margins, shifts, self._evolution.flip_share)
        noise, differences = self._compare_pairs(state, scale, rng, budget)
        if len(differences) >= _QUORUM * self._evolution.pairs:
            gradient = es_gradient.antithetic_gradient(
                noise, differences, self._evolution.normalize_rewards, self._evolution.top_pairs
            )
            state = state.stepped(gradient, scale, self._evolution)
        self._state, self.checkpoint = state, state.stored_in(self.checkpoint)
        return {"evolution/noise": scale, "evolution/pairs": int(np.count_nonzero(differences))}

    def _first_state(self) -> EsState:
        network = self.checkpoint.current
        sites = self._distinct_sites(network, np.random.default_rng(self._seed))
        return EsState.origin(Subspace.fit(network, self._names, sites, self._evolution.dimensions))

    def _distinct_sites(self, network: Network, rng: np.random.Generator) -> np.ndarray:
        sites = np.concatenate([program.sites(rng)[0] for program in self._programs])
        sites = rng.permutation(sites)[:_SITE_SAMPLE]
        return sites[network.distinct(self._names, sites)[0]]

    def _compare_pairs(
        self, state: EsState, scale: float, rng: np.random.Generator, budget: Budget
    ) -> tuple[np.ndarray, np.ndarray]:
        """The noise of each pair that built in time, and how much better its plus half did."""
        left = self._evolution.pairs
        waiting: collections.deque[_Pair] = collections.deque()
        noise, differences = [], []
        while waiting or (left and budget.remaining() > 0):
            backlog = sum(2 * len(pair.plus.base.compiles) for pair in list(waiting)[1:])
            if left and budget.remaining() > 0 and backlog < _BACKLOG * self._builder.workers:
                waiting.append(self._start_pair(state, scale, rng))
                left -= 1
                continue
            pair = waiting.popleft()
            plus, minus = (self._size(half, budget) for half in (pair.plus, pair.minus))
            if plus is not None and minus is not None:
                noise.append(pair.noise)
                differences.append((minus - plus) * pair.percent_per_byte)
        return np.reshape(noise, (-1, state.space.dimensions)), np.array(differences)

    def _start_pair(self, state: EsState, scale: float, rng: np.random.Generator) -> _Pair:
        """Starts to build some modules of one program, on either side of the position.

        They are linked by themselves. Among the unchanged rest of the program, inlining a shared
        callee would never seem to pay, because the other modules keep it alive.
        """
        program = self._programs[rng.integers(len(self._programs))]
        base = program.build
        asked = [compiled for compiled in base.compiles if compiled.decisions]
        count = min(self._evolution.modules_per_pair or len(asked), len(asked))
        if count < len(asked):
            base = base.part(
                [asked[n] for n in np.sort(rng.choice(len(asked), count, replace=False))]
            )
        noise = rng.normal(size=state.space.dimensions)
        plus, minus = (
            self._builder.start(base, Policy(state.space.network(position)), Record.NOTHING)
            for position in (state.position + scale * noise, state.position - scale * noise)
        )
        return _Pair(noise, 100 * len(asked) / count / program.result.baseline_bytes, plus, minus)

    def _size(self, pending: PendingBuild, budget: Budget) -> int | None:
        """None if it fails, or is late."""
        build = pending.ends_within(budget.remaining()) and self._builder.finish(pending)
        return build.size if build else None
