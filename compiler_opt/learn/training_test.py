import dataclasses

import pytest

from compiler_opt.build import credit_workers
from compiler_opt.build.builder import Builder
from compiler_opt.build.executor import Executor
from compiler_opt.corpus.corpus import load
from compiler_opt.errors import UserError
from compiler_opt.policy.directory import PolicyDirectory
from compiler_opt.settings import PpoSettings, TrainingSettings
from compiler_opt.testing import builds, projects
from compiler_opt.testing.builds import rebuilt_size
from compiler_opt.testing.commands import Silent


def train(builder, corpus, root, ppo=builds.QUICK.ppo, seed=0, progress=None, **training):
    sections = {"ppo": ppo, "training": TrainingSettings(**training)}
    return builds.train(builder, corpus, root, seed=seed, progress=progress, **sections)


def network(root):
    return PolicyDirectory.in_output(root).model()


@pytest.mark.parametrize(
    "learner",
    [
        {"ppo": PpoSettings(), "cloning_steps_per_label": 0, "rounds": 2},
        {"rounds": 2},
    ],
    ids=["ppo", "cloning"],
)
def test_each_learner_finds_a_gain_that_the_heuristic_misses(builder, corpus, tmp_path, learner):
    best = train(builder, corpus, tmp_path, **learner)
    assert best.gain > 0.1 and not best.is_start
    assert rebuilt_size(builder, corpus, tmp_path) == best.programs[0].policy_bytes


def test_a_seed_repeats_a_run_on_a_single_module(builder, tmp_path):
    corpus = load(projects.corpus(tmp_path, projects.sources(1)))
    both = PpoSettings(steps=20)
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        assert train(builder, corpus, tmp_path / name, both, seed, rounds=1).gain > 0.1
    assert network(tmp_path / "a") == network(tmp_path / "b") != network(tmp_path / "c")


def test_without_a_gain_the_cloned_heuristic_is_saved_and_a_later_run_goes_on(
    builder, corpus, tmp_path
):
    start = train(builder, corpus, tmp_path, rounds=0)
    assert start.is_start == "the cloned heuristic" and start.gain == 0
    gain = train(builder, corpus, tmp_path, rounds=1).gain
    progress = Silent()
    assert train(builder, corpus, tmp_path, progress=progress, rounds=2).gain >= gain > 0
    assert progress.messages == ["Resuming after round 1."] and progress.gains[0] == gain

    checkpoint = tmp_path / "checkpoint.npz"
    checkpoint.write_bytes(checkpoint.read_bytes()[:-100])
    with pytest.raises(UserError, match=r"checkpoint\.npz is cut short"):
        train(builder, corpus, tmp_path, rounds=3)


def test_a_policy_with_only_a_tflite_model_is_a_warm_start(builder, corpus, exported_dir, tmp_path):
    foreign = tmp_path / "foreign" / "saved_policy"
    foreign.mkdir(parents=True)
    PolicyDirectory(exported_dir).tflite().write(foreign)
    best = train(builder, corpus, tmp_path / "out", rounds=0, warmstart_policy_dir=str(foreign))
    assert best.programs[0].policy_bytes == rebuilt_size(builder, corpus, foreign.parent)
    with pytest.raises(UserError, match="another tool's files"):
        train(builder, corpus, foreign.parent, rounds=0)


def test_a_warm_start_that_harms_gives_way_to_the_cloned_heuristic(builder, policy_dir, tmp_path):
    corpus = load(projects.corpus(tmp_path, {"harmed.cc": projects.HARMED}))
    best = train(builder, corpus, tmp_path / "out", rounds=0, warmstart_policy_dir=str(policy_dir))
    assert (best.is_start, best.gain) == ("the cloned heuristic", 0)
    assert rebuilt_size(builder, corpus, tmp_path / "out") == best.programs[0].baseline_bytes


def test_the_gain_carries_over_to_held_out_modules(builder, tmp_path):
    corpus = load(projects.corpus(tmp_path, projects.sources(10)))
    [program] = train(builder, corpus, tmp_path / "out", rounds=1, held_out_fraction=0.2).programs
    assert program.held_out_modules == 2
    assert program.held_out_policy_bytes < program.held_out_baseline_bytes


def test_large_rounds_that_other_processes_credit_learn_too(
    manager, toolchain, corpus, tmp_path, monkeypatch
):
    monkeypatch.setattr(credit_workers, "_WORKERS_TO_START", 1)
    with Executor(manager, toolchain, 4, 60) as executor, Builder(executor) as builder:
        best = train(builder, corpus, tmp_path, rounds=2)
        assert builder.credit_workers.count and best.gain > 0.1 and executor.finished > 2 * 8
        assert rebuilt_size(builder, corpus, tmp_path) == best.programs[0].policy_bytes


def test_a_short_run_on_a_sample_keeps_the_policy_of_a_long_one(builder, corpus, tmp_path):
    assert train(builder, corpus, tmp_path, rounds=0).is_start
    before, progress = network(tmp_path), Silent()
    program = corpus.programs[0].part([corpus.modules[1].name])
    sample = dataclasses.replace(corpus, programs=(program,), left_out=2)
    assert train(builder, sample, tmp_path, progress=progress, rounds=2).gain == 0
    assert "so it stays" in " ".join(progress.messages) and network(tmp_path) == before
    assert train(builder, corpus, tmp_path, rounds=2).gain > 0.1
