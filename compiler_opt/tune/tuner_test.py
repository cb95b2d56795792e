import dataclasses

import pytest

from compiler_opt.build.time_plan import Budget
from compiler_opt.clang.size_options import FEWEST_JUMPS
from compiler_opt.corpus.corpus import load
from compiler_opt.errors import UserError
from compiler_opt.learn.evaluation import Evaluation, ProgramResult
from compiler_opt.policy.directory import PolicyDirectory
from compiler_opt.search.kinds import KINDS
from compiler_opt.settings import TrainingSettings
from compiler_opt.testing import builds, loops, projects
from compiler_opt.tune import tuner
from compiler_opt.tune.training import training_pays


def tune(builder, stage):
    """The sizes before and after, and the exceptions."""
    for tuned in tuner.improvements(builder, stage):
        saved = builds.rebuilt_size(builder, stage.corpus, stage.output.path)
        assert saved == tuned.build.size <= tuned.plain.build.size
    return tuned.plain.build.size, tuned.build.size, stage.output.policy.exceptions()


def test_the_search_beats_the_heuristic_and_resumes(builder, corpus, tmp_path):
    before, after, exceptions = tune(builder, builds.stage(corpus, tmp_path))
    assert after < 0.9 * before and exceptions.sites
    notes = PolicyDirectory.in_output(tmp_path).notes()
    assert 0.5 < sum(notes.saved.values()) / (before - after) < 1.1
    assert any("once_" in notes.places[key][1] for key in exceptions.sites)
    again = builds.stage(corpus, tmp_path, Budget(0))
    steps = again.output.state().steps
    assert tune(builder, again)[1] == after and again.output.state().steps == steps > 0
    assert "No time is left for tuning" in again.progress.messages[-1]


def test_it_trains_once_and_shows_a_gain_before_the_first_round(builder, tmp_path):
    corpus = load(projects.corpus(tmp_path, {"a.cc": projects.mostly_inline(0)}))
    settings = dataclasses.replace(builds.QUICK, training=TrainingSettings(rounds=0))
    stage = builds.stage(corpus, tmp_path / "out", may_train=True, settings=settings)
    before, after, exceptions = tune(builder, stage)
    assert 0 < stage.progress.gains[0] <= 1 - after / before
    assert exceptions.use_model and stage.output.policy.model() == PolicyDirectory.bundled().model()


def test_c_starts_from_the_heuristic_with_the_bundled_options(builder, tmp_path):
    corpus = load(projects.corpus(tmp_path, loops.sources(1)))
    before, after, exceptions = tune(
        builder, builds.stage(corpus, tmp_path, Budget(0), kinds=KINDS)
    )
    assert after < before and not exceptions.use_model and not exceptions.languages
    assert FEWEST_JUMPS in exceptions.options["loops0.c.o"]


def test_a_module_that_the_policy_harms_goes_back_to_the_heuristic(builder, policy_dir, tmp_path):
    corpus = load(projects.corpus(tmp_path, {"harmed.cc": projects.HARMED, **projects.sources(1)}))
    stage = builds.stage(corpus, tmp_path / "out", Budget(0), policy_dir)
    before, after, exceptions = tune(builder, stage)
    assert exceptions.heuristic_modules == {"harmed.cc.o": "harmed.cc"} and after < before


def test_a_policy_that_only_harms_leaves_the_size_of_oz(builder, policy_dir, tmp_path):
    corpus = load(projects.corpus(tmp_path, {"harmed.cc": projects.HARMED}))
    before, after, _ = tune(builder, builds.stage(corpus, tmp_path / "out", start=policy_dir))
    assert after == before


def test_another_tools_policy_is_tuned_as_it_is(builder, corpus, exported_dir, tmp_path):
    (foreign := tmp_path / "foreign").mkdir()
    PolicyDirectory(exported_dir).tflite().write(foreign)
    for _ in range(2):
        stage = builds.stage(corpus, tmp_path / "out", start=foreign)
        before, after, exceptions = tune(builder, stage)
        assert after < before and exceptions.use_model and not stage.output.policy.has_network
    with pytest.raises(UserError, match="was tuned from another policy"):
        tune(builder, builds.stage(corpus, tmp_path / "out", start=exported_dir))


def test_a_trainers_policy_is_not_overwritten(builder, corpus, policy_dir, tmp_path):
    (tmp_path / "saved_policy").symlink_to(policy_dir)
    with pytest.raises(UserError, match="is not from tune"):
        tune(builder, builds.stage(corpus, tmp_path))


@pytest.mark.parametrize(("sizes", "pays"), [([100, 98, 94, 90], True), ([100, 90, 91, 90], False)])
def test_training_goes_on_while_it_gains_more_than_tuning_would(sizes, pays):
    candidates = [Evaluation((ProgramResult("p", 100, size),), 0, 0, None) for size in sizes]
    assert training_pays(candidates, found_per_trial=0.02, trials=3) == pays


@pytest.mark.parametrize("target", ["arm64-apple-macos11", "x86_64-w64-windows-gnu"])
def test_credit_per_module_finds_gains_and_says_so(builder, tmp_path, target):
    flags = ["-Oz", "-ffunction-sections", f"--target={target}"]
    stage = builds.stage(
        load(projects.corpus(tmp_path, projects.sources(2), flags=flags)), tmp_path
    )
    *_, tuned = tuner.improvements(builder, stage)
    assert tuned.build.size < tuned.plain.build.size
    assert any("credit is per module" in message for message in stage.progress.messages)
