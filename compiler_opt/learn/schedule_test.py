import math

from compiler_opt.learn.course import Course
from compiler_opt.learn.schedule import Schedule


class Timed(Course):
    """A program of which only the times are known."""

    seconds_per_build = seconds_pending = slowest = 0

    def __init__(self, seconds, slowest):
        self.cost = self.seconds_per_build = seconds
        self.cost_of_largest = self.slowest = slowest
        self.recent_yield, self.trials_since_measure = 0.01, 0


def turn(course, workers, seconds=math.inf):
    [only] = Schedule([course], 3).next_round(seconds, workers)
    return only.trials, only.early, only.late


def test_a_round_grows_until_it_covers_its_serial_parts():
    assert turn(Timed(20, slowest=4), workers=2) == (3, 0, 1)
    # 200 workers wait 4 + 6 s, in which they could run 100 trials of 20 s.
    assert turn(Timed(20, slowest=4), workers=200) == (200, 100, 100)
    # One module cannot be shared, so it takes a trial to fill each further worker.
    assert turn(Timed(20, slowest=20), workers=2) == (3, 1, 1)
    assert turn(Timed(20, slowest=20), workers=8) == (16, 8, 8)


def test_no_trial_starts_whose_slowest_module_would_end_too_late():
    assert turn(Timed(20, slowest=20), workers=2, seconds=2 * 19)[0] == 0
    assert turn(Timed(20, slowest=20), workers=2, seconds=2 * 20)[0] == 2
