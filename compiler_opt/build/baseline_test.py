import dataclasses
import math

import pytest

from compiler_opt.build import time_plan
from compiler_opt.build.baseline import build_baseline
from compiler_opt.build.builder import Builder
from compiler_opt.build.executor import Executor
from compiler_opt.build.runner import Outcome
from compiler_opt.build.time_plan import Budget
from compiler_opt.corpus.corpus import load
from compiler_opt.testing import copies
from compiler_opt.testing.commands import Silent


@pytest.fixture
def start(manager, toolchain, corpus_dir, tmp_path):
    def start(launcher, count, seconds):
        corpus, progress = load(copies.corpus(corpus_dir, tmp_path / "corpus", count)), Silent()
        with (
            Executor(
                manager, dataclasses.replace(toolchain, launcher=(launcher,)), 2, 600
            ) as executor,
            Builder(executor) as builder,
        ):
            made = build_baseline(builder, corpus, progress, Budget(seconds))
        [build] = made.builds
        assert len(made.corpus.modules) + made.corpus.left_out == count
        return made, build.compiles, progress

    return start


def test_a_slower_clang_gets_a_smaller_sample(start, tmp_path):
    made, compiles, progress = start(copies.launcher(tmp_path / "slow", "sleep 0.5"), 100, 30)
    # The time is for 6 s of compiles. By their size alone, all 100 modules would fit.
    assert made.corpus.is_sample and 4 <= len(compiles) <= 12
    assert f"{len(compiles)} of 100 modules" in progress.messages[0]


def test_a_module_that_hangs_gets_only_a_share_of_the_budget(start, tmp_path, monkeypatch):
    monkeypatch.setattr(time_plan, "_MIN_MODULE_SECONDS", 3)
    made, compiles, progress = start(copies.hanging(tmp_path / "hang", "1.o"), 3, 10)
    assert not made.corpus.is_sample and len(compiles) == 2
    assert [failure.outcome for failure in progress.failures] == [Outcome.TIMED_OUT]
    assert "has 3 s to compile" in progress.messages[0]


def test_without_a_time_limit_all_that_fits_in_memory_is_taken(start, tmp_path):
    made, compiles, progress = start(copies.launcher(tmp_path / "plain", ""), 9, math.inf)
    assert not made.corpus.is_sample and len(compiles) == 9 and not progress.messages
