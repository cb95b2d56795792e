"""Shares a round's compiles among the programs, and keeps the run inside its time budget."""

import dataclasses
import math
from collections.abc import Sequence

from compiler_opt.learn.course import Course

# One trial and the trainer's own work fill this many cores.
_CORES_WITHOUT_COVER = 2
# How long links, the first plans and an update keep workers waiting, besides the slowest compile.
_SERIAL_SECONDS = 6


@dataclasses.dataclass(frozen=True)
class Turn:
    course: Course
    measure: bool
    trials: int
    # How many of them start while the measure compiles, and how many go on during the update.
    early: int = 0
    late: int = 0


class Schedule:
    def __init__(self, courses: Sequence[Course], trials_per_round: int) -> None:
        self._courses = courses
        self._trials_per_round = trials_per_round
        self._owed = [0.5] * len(courses)

    def next_round(self, compile_seconds: float, workers: int) -> list[Turn]:
        """Turns that take about `compile_seconds` of one core at most.

        Trials go by sqrt(share of the program that they save / their cost). A program is measured
        after a round's worth of trials, and all are when the costliest is, to give a candidate.

        Many workers would idle through a round's two serial parts, the measure and the update. So
        the round then grows until half of its trials cover each.
        """
        rates = [math.sqrt(max(c.recent_yield, 1e-3) / c.cost) for c in self._courses]
        cover = self._cover([rate / max(rates) for rate in rates], workers)
        crowded = cover > self._trials_per_round
        most = 2 * cover if crowded else self._trials_per_round
        wanted = []
        for index, rate in enumerate(rates):
            self._owed[index] += most * rate / max(rates)
            wanted.append(int(self._owed[index]))
            self._owed[index] -= wanted[-1]
        due = [c.trials_since_measure >= self._trials_per_round for c in self._courses]
        costliest = max(range(len(due)), key=lambda index: self._courses[index].cost)
        if due[costliest]:
            due = [True] * len(due)

        for course, measure in zip(self._courses, due, strict=True):
            compile_seconds -= course.seconds_pending + measure * course.seconds_per_build
        in_time = [c.core_seconds_alone(workers) <= compile_seconds for c in self._courses]
        granted = [0] * len(wanted)
        for number in range(max(wanted)):
            for index in sorted(range(len(rates)), key=lambda index: -rates[index]):
                seconds = self._courses[index].seconds_per_build
                if number < wanted[index] and in_time[index] and seconds <= compile_seconds:
                    granted[index] += 1
                    compile_seconds -= seconds
        # A measure that is mostly one module leaves room for a trial beside it.
        largest = max(course.cost_of_largest for course in self._courses)
        lopsided = workers * largest > sum(course.cost for course in self._courses)
        early = [trials // 2 if crowded else int(lopsided and trials > 2) for trials in granted]
        late = [(trials + 1) // 2 if crowded else int(trials > 1) for trials in granted]
        return list(map(Turn, self._courses, due, granted, early, late))

    def _cover(self, shares: Sequence[float], workers: int) -> int:
        """The trials of the leading program that last, with the others', through a serial part."""
        if workers <= _CORES_WITHOUT_COVER:
            return 0
        wait = _SERIAL_SECONDS + max(course.cost_of_largest for course in self._courses)
        cost = sum(share * c.cost for share, c in zip(shares, self._courses, strict=True))
        return min(workers, int(workers * wait / cost))
