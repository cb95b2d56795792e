import pytest

from compiler_opt.build import time_plan
from compiler_opt.build.time_plan import Budget


def test_a_build_lasts_at_least_as_long_as_its_slowest_compile():
    assert time_plan.wall_seconds([1, 1, 1, 1], 2) == 2 and time_plan.wall_seconds([9, 1], 2) == 9


def test_a_part_is_a_share_of_what_the_reserve_leaves():
    assert Budget(1000).part(0.25, reserve=200).seconds == pytest.approx(200, abs=1)


def test_only_a_default_budget_grows_for_a_large_build():
    given, default = Budget(600), Budget(600, is_default=True)
    assert not time_plan.extend(given, 100) and not time_plan.extend(default, 30)
    assert time_plan.extend(default, 100) and default.seconds == pytest.approx(1600, abs=1)


def test_a_sample_is_checked_on_the_whole_program_only_if_time_is_left_to_search():
    assert time_plan.seconds_to_check(Budget(600), build_seconds=100) == 500
    assert time_plan.seconds_to_check(Budget(600), build_seconds=118) == 0
