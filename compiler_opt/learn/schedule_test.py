import math

from compiler_opt.learn.schedule import Schedule, Workload


def load(seconds, slowest, **fields):
    modules = [slowest] * (seconds // slowest)
    return Workload(modules, modules, **fields)


def plan(seconds, slowest, workers, core_seconds=math.inf):
    due = load(seconds, slowest, trials_since_measure=3)
    [only] = Schedule(1, 3).next_round([due], core_seconds + seconds, workers)
    return only.trials, only.early, only.late


def test_a_round_grows_until_it_fills_its_serial_parts():
    assert plan(20, slowest=4, workers=2) == (3, 0, 1)
    # 200 workers wait 4 + 6 s, in which they could run 100 trials of 20 s.
    assert plan(20, slowest=4, workers=200) == (200, 100, 100)
    # One module cannot be shared, so it takes a trial to fill each further worker.
    assert plan(20, slowest=20, workers=2) == (3, 1, 1)
    assert plan(20, slowest=20, workers=8) == (16, 8, 8)


def test_no_trial_starts_whose_slowest_module_would_end_too_late():
    assert plan(20, slowest=20, workers=2, core_seconds=2 * 19)[0] == 0
    assert plan(20, slowest=20, workers=2, core_seconds=2 * 20)[0] == 2


def test_a_program_that_costs_nine_times_as_much_gets_a_third_of_the_trials():
    plans = Schedule(2, 3).next_round([load(2, 1), load(18, 1)], math.inf, 2)
    assert [(each.measure, each.trials) for each in plans] == [(False, 3), (False, 1)]
