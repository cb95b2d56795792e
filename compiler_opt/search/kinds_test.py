import dataclasses
import itertools

import pytest

from compiler_opt.build.guard import Guard
from compiler_opt.build.runner import Job
from compiler_opt.build.time_plan import Budget
from compiler_opt.clang.size_options import FEWEST_JUMPS
from compiler_opt.corpus.corpus import load
from compiler_opt.search import kinds
from compiler_opt.search.hill_climbing import Search
from compiler_opt.testing import builds, commands, loops, projects


@pytest.fixture(scope="module")
def plain(builder, tmp_path_factory):
    folder = projects.corpus(tmp_path_factory.mktemp("loops"), loops.sources())
    return builds.baseline(builder, load(folder))


@pytest.mark.parametrize("kind", ["levels", "options", "passes", "registers"])
def test_each_kind_gains_by_itself_and_its_build_is_what_clang_makes_anew(builder, plain, kind):
    guard, proposers = (
        Guard(builder.linker, plain, 0.05, {}),
        kinds.proposers(builder, plain, [kind]),
    )
    search = Search(builder, plain, plain, guard, proposers, builds.QUICK.search)
    *_, best = itertools.islice(search.improvements(Budget()), 2)
    assert best.size < plain.size and not best.policy.exceptions.sites
    assert search.saved[kind] == pytest.approx(plain.size - best.size)
    jobs = [
        dataclasses.replace(Job.under(best.policy, each.module), choices=each.choices)
        for each in best.compiles
    ]
    anew = builder.executor.results(jobs, commands.Silent())
    assert [each.object for each in anew] == [each.object for each in best.compiles]


def test_the_order_of_blocks_is_confirmed_without_a_trial(builder, plain):
    guard, before = Guard(builder.linker, plain, 0.05, {}), builder.executor.finished
    first = kinds.proposers(builder, plain, ["options"])[:1]
    [best] = Search(builder, plain, plain, guard, first, builds.QUICK.search).improvements(Budget())
    assert set(best.policy.exceptions.options.values()) == {(FEWEST_JUMPS,)}
    assert builder.executor.finished - before == len(plain.compiles)


def test_a_module_without_an_inlining_question_gets_choices(builder, tmp_path):
    text = loops.sources()["loops0.c"]
    sources = {"alone.c": "unsigned effect(unsigned);" + text[text.rindex("unsigned calls_") :]}
    plain = builds.baseline(builder, load(projects.corpus(tmp_path, sources | projects.sources(1))))
    [alone] = (each for each in plain.compiles if not each.decisions)
    assert alone.functions


def test_a_search_that_pays_less_than_a_later_stage_ends_after_one_step(builder, plain):
    guard, proposers = Guard(builder.linker, plain, 0.05, {}), kinds.proposers(builder, plain)
    search = Search(builder, plain, plain, guard, proposers[:1], builds.QUICK.search)
    assert len(list(search.improvements(Budget(), least_rate=0.5))) == search.steps == 1


def test_a_change_in_the_back_end_starts_from_optimized_bitcode(builder, plain):
    early = builder.build(plain, plain.policy.with_exceptions(skips={"sort_0": ("licm",)}))
    policy = early.policy.with_exceptions(skips={"sort_0": ("licm",), "sort_2": ("machine-cse",)})
    pending = builder.start(early, policy)
    assert list(pending.futures) == list(pending.in_back_end) == [0]
    whole = builder.build(plain, policy).compiles[0]
    assert builder.finish(pending).compiles[0].object == whole.object != early.compiles[0].object


def test_a_kind_joins_when_those_before_it_stop_paying_and_then_the_best_has_the_turn():
    turns, order = kinds.Turns(["first", "second"]), []
    rates = {"first": iter([0.01, 0, 0, 0, 0, 0.01]), "second": iter([0.005, 0.004, *[0] * 50])}
    for _ in range(8):
        order.append(kind := turns.next(builds_left=50))
        turns.record(kind, 4)
        turns.credit(kind, 4 * next(rates[kind]))
    assert order[:2] == ["first"] * 2 and order[-3:] == ["second"] * 3 and turns.all_have_joined


def test_a_gain_that_is_confirmed_in_another_kinds_step_counts_for_its_own():
    turns = kinds.Turns(["late", "other"])
    for expected in ("late", "other"):
        assert turns.next(builds_left=50) == expected
        turns.record(expected, 4)
    turns.credit("other", 0.001)
    turns.credit("late", 0.004)
    assert turns.next(builds_left=50) == "late"


def test_a_kind_that_found_nothing_gets_another_turn():
    turns, order = kinds.Turns(["barren", "meagre"]), []
    for _ in range(20):
        order.append(kind := turns.next(builds_left=1000))
        turns.record(kind, 4)
        turns.credit("meagre", 0.0002 * (kind == "meagre"))
    assert 2 <= order.count("barren") < 5
