from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from compiler_opt.build import sampling
from compiler_opt.build.sampling import Sampler, estimated_seconds
from compiler_opt.corpus.corpus import Corpus, Module, Program
from compiler_opt.corpus.description import Description
from compiler_opt.corpus.flag_edits import FlagEdits


def corpus_of(sizes, programs=1):
    shared = (Description([]), FlagEdits())
    modules = [Module(f"m{n}", Path(), size, *shared) for n, size in enumerate(sizes)]
    return Corpus(
        Path(), tuple(Program(f"p{n}", tuple(modules[n::programs])) for n in range(programs))
    )


def drain(sampler, slowdown, ok=lambda module: True):
    taken = []
    while wave := sampler.take(max(len(taken), 4)):
        for module in wave:
            sampler.record(module, slowdown * estimated_seconds([module]), ok(module))
        taken += wave
    return taken


@given(st.floats(0.1, 50), st.integers(0, 100_000))
def test_the_sample_fills_the_time_at_any_speed(slowdown, size):
    taken = drain(Sampler(corpus_of([size] * 1000), 60), slowdown)
    seconds = slowdown * estimated_seconds(taken)
    assert seconds <= 60 + 1e-6
    assert len(taken) == 1000 or seconds * (1 + 1 / len(taken)) > 60 - 1e-6


def test_a_smaller_sample_is_part_of_a_larger_one():
    small, large = (drain(Sampler(corpus_of([1000] * 500), seconds), 1) for seconds in (1, 5))
    assert len(small) < len(large) and small == large[: len(small)]


def test_a_huge_module_is_left_out_unless_it_is_all_there_is():
    taken = Sampler(corpus_of([10**8, 1000, 1000]), 1000, module_seconds=30).take()
    assert {module.name for module in taken} == {"m1", "m2"}
    sampler = Sampler(corpus_of([10**9]), 1)
    assert len(sampler.take()) == 1 and not sampler.take()


def test_failures_cannot_use_up_the_budget():
    taken = drain(Sampler(corpus_of([1000] * 1000), 10), 100, ok=lambda module: False)
    assert len(taken) == 8


@pytest.mark.parametrize(
    ("size", "programs", "count"),
    [(1, 1, sampling.MAX_MODULES), (10**6, 1, 150), (1, 3000, 10 * sampling.MAX_PROGRAMS)],
)
def test_memory_bounds_the_sample_without_a_time_limit(size, programs, count):
    assert len(Sampler(corpus_of([size] * 30_000, programs), float("inf")).take()) == count


def test_a_part_knows_how_much_it_lacks():
    whole = corpus_of([1000] * 6, programs=2)
    assert sampling.part(whole, {module.name for module in whole.modules}) == whole
    sample = sampling.part(sampling.part(whole, {"m0", "m1", "m2"}), {"m0"})
    assert ([len(each.modules) for each in sample.programs], sample.left_out) == ([1], 5)
