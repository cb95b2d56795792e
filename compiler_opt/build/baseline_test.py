import dataclasses
import math

import pytest

from compiler_opt.build import baseline
from compiler_opt.build.baseline import Baseline
from compiler_opt.build.executor import Executor
from compiler_opt.build.progress import Budget
from compiler_opt.build.runner import Outcome
from compiler_opt.corpus.corpus import load
from compiler_opt.testing import copies
from compiler_opt.testing.commands import Silent


@pytest.fixture
def start(manager, toolchain, corpus_dir, tmp_path):
    def start(launcher, count, seconds):
        corpus, observer = load(copies.corpus(corpus_dir, tmp_path / "corpus", count)), Silent()
        with Executor(
            manager, dataclasses.replace(toolchain, launcher=(launcher,)), 2, 600
        ) as pool:
            made = Baseline(pool, corpus, Budget(seconds), observer)
            [(program, compiles)] = made.programs
        assert list(program.modules) == made.corpus.modules
        return made, compiles, observer

    return start


def test_a_slower_clang_gets_a_smaller_sample(start, tmp_path):
    made, compiles, observer = start(copies.launcher(tmp_path / "slow", "sleep 0.5"), 100, 30)
    # The time is for 6 s of compiles. By their size alone, all 100 modules would fit.
    assert made.sampled and 4 <= len(compiles) <= 12
    assert f"{len(compiles)} of 100 modules" in observer.messages[0]


def test_a_module_that_hangs_gets_only_a_share_of_the_budget(start, tmp_path, monkeypatch):
    monkeypatch.setattr(baseline, "_MIN_MODULE_SECONDS", 3)
    made, compiles, observer = start(copies.hanging(tmp_path / "hang", "1.o"), 3, 10)
    assert not made.sampled and len(compiles) == 2
    assert [failure.outcome for failure in observer.failures] == [Outcome.TIMED_OUT]
    assert "has 3 s to compile" in observer.messages[0]


def test_without_a_time_limit_all_that_fits_in_memory_is_taken(start, tmp_path):
    made, compiles, observer = start(copies.launcher(tmp_path / "plain", ""), 9, math.inf)
    assert not made.sampled and len(compiles) == 9 and not observer.messages
