import math
import os

import pytest

from compiler_opt.build import sampling, time_plan
from compiler_opt.build.time_plan import Budget
from compiler_opt.corpus.corpus import load
from compiler_opt.policy.directory import PolicyDirectory
from compiler_opt.testing import builds, projects
from compiler_opt.tune import bundled
from compiler_opt.tune import improve as improving


@pytest.fixture
def improve(builder, policy_dir, tmp_path, monkeypatch):
    """Tunes a build that is too large for memory, where only two modules fit."""
    monkeypatch.setattr(improving, "_MAX_BITCODE_BYTES", 0)
    monkeypatch.setattr(sampling, "MAX_MODULES", 2)

    def run(corpus, whole=False, budget=None):
        stage = builds.stage(corpus, tmp_path / "out", budget or Budget(0), policy_dir)
        return improving.improve(builder, stage, whole or stage.output.was_tuned_whole())

    return run


def test_a_large_build_is_sampled_until_it_was_tuned_whole(improve, corpus):
    for _ in range(2):
        improved = improve(corpus)
        assert len(improved.corpus.modules) == 2 and "a sample of 2 modules" in improved.notes[0]
    assert improve(corpus, whole=True).corpus is corpus
    improved = improve(corpus)
    assert improved.corpus is corpus and not improved.notes


def test_links_that_were_not_measured_are_left_alone(improve, tmp_path):
    improved = improve(load(projects.corpus(tmp_path, flags=[*projects.FLAGS, "-flto=thin"])))
    assert "The whole program was not measured" in improved.notes[0]
    policy = PolicyDirectory.in_output(tmp_path / "out")
    assert policy.was_made_for_lto and policy.in_link() is None


def test_a_sample_guides_the_search_and_the_whole_program_is_then_checked(
    improve, corpus, monkeypatch
):
    monkeypatch.setattr(improving, "_MAX_BITCODE_BYTES", math.inf)
    monkeypatch.setattr(time_plan, "_HEADROOM", 1e6)
    improved = improve(corpus, budget=Budget(600))
    assert improved.corpus is corpus and improved.is_checked
    [(before, after)] = improved.sizes.values()
    assert after < before


def test_without_a_budget_a_large_build_gets_its_time(
    builder, corpus, policy_dir, tmp_path, monkeypatch
):
    monkeypatch.setattr(time_plan, "_BUILDS_FOR_A_GAIN", 1e6)
    stage = builds.stage(corpus, tmp_path, Budget(0, is_default=True), policy_dir)
    improved = improving.improve(builder, stage, must_be_whole=False)
    assert "the run will take about" in stage.progress.messages[0] and stage.budget.seconds > 1000
    assert improved.corpus is corpus and not improved.out_of_time


@pytest.mark.parametrize("has_time_to_check", [True, False])
def test_with_no_time_to_learn_the_whole_program_gets_the_bundled_policy(
    builder, tmp_path, monkeypatch, has_time_to_check
):
    texts = {f"m{number}.cc": projects.mostly_inline(number) for number in range(3)}
    corpus = load(projects.corpus(tmp_path, texts))
    monkeypatch.setattr(time_plan, "_HEADROOM", 1e6)
    monkeypatch.setattr(time_plan, "_BUILDS_TO_CHECK", 5 if has_time_to_check else 1e6)
    scope = builds.stage(corpus, tmp_path).scope.replace(exclude_files=["m2.cc"])
    stage = builds.stage(corpus, tmp_path, Budget(60), then_evaluate=True, scope=scope)
    improved = improving.improve(builder, stage, must_be_whole=False)
    assert improved.corpus is corpus and improved.is_checked
    assert bool(improved.sizes) == has_time_to_check
    policy = stage.output.policy.load(builder.toolchain.features)
    assert policy.model == PolicyDirectory.bundled().model()
    assert [policy.decider(m.source, m.name) for m in corpus.modules[1:]] == ["model", "plain"]
    assert builds.rebuilt_size(builder, corpus, tmp_path) < builds.baseline(builder, corpus).size


@pytest.mark.parametrize("level", ["-Oz", "-O1"])
def test_the_builds_own_objects_stand_in_only_if_they_are_plain_clangs(builder, tmp_path, level):
    corpus = load(projects.corpus(tmp_path, projects.sources(2)))
    build = [builder.toolchain.clang, *projects.FLAGS, level, "-c", "m0.cc", "m1.cc"]
    builder.manager.run(build, cwd=tmp_path / "build")
    os.utime(tmp_path / "build/m1.o", (0, 0))
    built = {f"m{number}.cc.o": tmp_path / f"build/m{number}.o" for number in range(2)}
    found = bundled.objects_as_built(builder, builds.stage(corpus, tmp_path, plainly_built=built))
    assert list(found) == ["m0.cc.o"] * (level == "-Oz")
