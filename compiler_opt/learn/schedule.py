"""Shares a round's compiles among the programs."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from compiler_opt.build import time_plan

# One trial and the trainer's own work fill this many cores.
_CORES_ALWAYS_BUSY = 2
# How long links, the first plans and an update keep workers waiting, besides the slowest compile.
_SERIAL_SECONDS = 6


class Workload(NamedTuple):
    """What the schedule knows of a program."""

    # Each module's compile. The estimates decide the shares, so that a seeded run repeats. The
    # measured times decide only what still fits in the budget.
    estimates: Sequence[float]
    seconds: Sequence[float]
    # What its running trials still need, on one core.
    seconds_pending: float = 0
    # The share of the program that recent trials found to save.
    recent_yield: float = 0.01
    trials_since_measure: int = 0


class RoundPlan(NamedTuple):
    """For one program."""

    measure: bool
    trials: int
    # How many of the trials start while the measure compiles, and how many go on during the update.
    early: int = 0
    late: int = 0


class Schedule:
    def __init__(self, programs: int, trials_per_round: int) -> None:
        self._trials_per_round = trials_per_round
        # The fractions of a trial that each program has been due, but has not had.
        self._owed = [0.5] * programs

    def next_round(
        self, loads: Sequence[Workload], core_seconds: float, workers: int
    ) -> list[RoundPlan]:
        """Plans that take about `core_seconds` at most.

        Trials go by sqrt(share of the program that they save / their cost). A program is measured
        after a round's worth of trials. All are when the costliest is, which gives a candidate.

        Many workers would idle through a round's two serial parts, the measure and the update. So
        the round then grows until half of its trials fill each.
        """
        costs = [sum(load.estimates) for load in loads]
        largest = max(max(load.estimates) for load in loads)
        rates = [math.sqrt(max(load.recent_yield, 1e-3) / sum(load.estimates)) for load in loads]
        shares = [rate / max(rates) for rate in rates]
        to_fill = 0
        if workers > _CORES_ALWAYS_BUSY:
            cost = sum(share * cost for share, cost in zip(shares, costs, strict=True))
            to_fill = min(workers, int(workers * (_SERIAL_SECONDS + largest) / cost))
        is_grown = to_fill > self._trials_per_round
        wanted = []
        for index, share in enumerate(shares):
            self._owed[index] += share * (2 * to_fill if is_grown else self._trials_per_round)
            wanted.append(int(self._owed[index]))
            self._owed[index] -= wanted[-1]

        due = [load.trials_since_measure >= self._trials_per_round for load in loads]
        if due[costs.index(max(costs))]:
            due = [True] * len(due)
        for load, measure in zip(loads, due, strict=True):
            core_seconds -= load.seconds_pending + measure * sum(load.seconds)
        granted = _grant(loads, wanted, shares, core_seconds, workers)

        if is_grown:
            return [
                RoundPlan(measure, trials, measure * (trials // 2), (trials + 1) // 2)
                for measure, trials in zip(due, granted, strict=True)
            ]
        # A measure that is mostly one module leaves room for a trial beside it.
        has_room = workers * largest > sum(costs)
        return [
            RoundPlan(measure, trials, int(measure and has_room and trials > 2), int(trials > 1))
            for measure, trials in zip(due, granted, strict=True)
        ]


def _grant(
    loads: Sequence[Workload],
    wanted: Sequence[int],
    shares: Sequence[float],
    core_seconds: float,
    workers: int,
) -> list[int]:
    """As many of the `wanted` trials as fit, one for each program in turn."""
    in_time = [
        workers * time_plan.wall_seconds(each.seconds, workers) <= core_seconds for each in loads
    ]
    granted = [0] * len(wanted)
    for number in range(max(wanted)):
        for index in sorted(range(len(loads)), key=lambda index: -shares[index]):
            seconds = sum(loads[index].seconds)
            if number < wanted[index] and in_time[index] and seconds <= core_seconds:
                granted[index] += 1
                core_seconds -= seconds
    return granted
