"""Shares a round's compiles among the programs, and keeps the run inside its time budget."""

import dataclasses
import math
from collections.abc import Sequence

from compiler_opt.learn.course import Course


@dataclasses.dataclass(frozen=True)
class Turn:
    course: Course
    measure: bool
    trials: int


class Schedule:
    def __init__(self, courses: Sequence[Course], trials_per_round: int) -> None:
        self._courses = courses
        self._trials_per_round = trials_per_round
        self._owed = [0.5] * len(courses)

    def next_round(self, compile_seconds: float) -> list[Turn]:
        """Turns that take about `compile_seconds` of one core at most.

        Trials go by sqrt(share of the program that they save / their cost). A program is measured
        after a round's worth of trials, and all are when the costliest is, to give a candidate.
        """
        rates = [math.sqrt(max(c.recent_yield, 1e-3) / c.cost) for c in self._courses]
        wanted = []
        for index, rate in enumerate(rates):
            self._owed[index] += self._trials_per_round * rate / max(rates)
            wanted.append(int(self._owed[index]))
            self._owed[index] -= wanted[-1]
        due = [c.trials_since_measure >= self._trials_per_round for c in self._courses]
        costliest = max(range(len(due)), key=lambda index: self._courses[index].cost)
        if due[costliest]:
            due = [True] * len(due)

        for course, measure in zip(self._courses, due, strict=True):
            compile_seconds -= course.seconds_pending + measure * course.seconds_per_build
        granted = [0] * len(wanted)
        for number in range(max(wanted)):
            for index in sorted(range(len(rates)), key=lambda index: -rates[index]):
                seconds = self._courses[index].seconds_per_build
                if number < wanted[index] and seconds <= compile_seconds:
                    granted[index] += 1
                    compile_seconds -= seconds
        return list(map(Turn, self._courses, due, granted))
