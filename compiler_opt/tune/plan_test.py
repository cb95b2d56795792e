import math

import pytest

from compiler_opt.build import sampling
from compiler_opt.build.progress import Budget
from compiler_opt.corpus.corpus import load
from compiler_opt.learn.settings import CloningSettings, Settings
from compiler_opt.policy import link_policy
from compiler_opt.policy.scope import Scope
from compiler_opt.testing import projects
from compiler_opt.testing.commands import Silent
from compiler_opt.tune import plan
from compiler_opt.tune.stage import Stage
from compiler_opt.tune.tuner import Tuner


@pytest.fixture
def improve(pool, policy_dir, tmp_path, monkeypatch):
    """Tunes a build that is too large for memory, where only two modules fit."""
    monkeypatch.setattr(plan, "_MAX_BITCODE_BYTES", 0)
    monkeypatch.setattr(sampling, "MAX_MODULES", 2)
    settings = Settings(cloning=CloningSettings(steps=50))

    def run(corpus, extent=None, budget=None):
        def tune(stage):
            return Tuner(pool, stage, 0).run(stage.baseline(pool), policy_dir, settings)

        stage = Stage(corpus, tmp_path / "out", budget or Budget(0), Silent())
        return plan.improve(pool, stage, tune, extent or plan.extent_for(stage.output))

    return run


def test_a_large_build_is_sampled_until_it_was_tuned_whole(improve, corpus):
    for _ in range(2):
        improved = improve(corpus)
        assert len(improved.corpus.modules) == 2 and "a sample of 2 modules" in improved.notes[0]
    assert improve(corpus, plan.Extent.WHOLE).corpus is corpus
    improved = improve(corpus)
    assert improved.corpus is corpus and not improved.notes


def test_links_that_were_not_measured_are_left_alone(improve, tmp_path):
    improved = improve(load(projects.corpus(tmp_path, flags=[*projects.FLAGS, "-flto=thin"])))
    assert "The whole program was not measured" in improved.notes[0]
    assert link_policy.folder_of(str(tmp_path / "out/saved_policy"), Scope()) is None


def test_a_sample_guides_the_search_and_the_whole_program_is_then_checked(
    improve, corpus, monkeypatch
):
    monkeypatch.setattr(plan, "_MAX_BITCODE_BYTES", math.inf)
    monkeypatch.setattr(plan, "_CAUTION", 1e6)
    monkeypatch.setattr("compiler_opt.search.hill_climbing._MIN_BARREN_TRIALS", 1)
    improved = improve(corpus, budget=Budget(600))
    assert improved.corpus is corpus and not improved.is_sample
    [(before, after)] = improved.sizes.values()
    assert after < before


def test_without_a_budget_a_large_build_gets_its_time(pool, corpus, tmp_path, monkeypatch):
    monkeypatch.setattr(plan, "_BUILDS_FOR_A_GAIN", 1e6)
    stage = Stage(corpus, tmp_path, Budget(1, is_default=True), Silent())

    def first_stage(given):
        assert not given.may_sample and given.budget.seconds > 1000
        assert "the run will take about" in stage.observer.messages[0]
        raise StopIteration

    with pytest.raises(StopIteration):
        plan.improve(pool, stage, first_stage, plan.Extent.AS_TIME_ALLOWS)
