import dataclasses

import pytest

from compiler_opt.build.baseline import Baseline
from compiler_opt.build.executor import Executor
from compiler_opt.build.progress import Budget
from compiler_opt.build.runner import Job
from compiler_opt.corpus.corpus import load
from compiler_opt.errors import UserError
from compiler_opt.learn.settings import CloningSettings, PpoSettings, Settings, TrainingSettings
from compiler_opt.learn.trainer import Trainer
from compiler_opt.policy import directory
from compiler_opt.testing import projects
from compiler_opt.testing.commands import Silent

QUICK = Settings(cloning=CloningSettings(steps=100))


def train(pool, corpus, root, ppo=QUICK.ppo, seed=0, observer=None, **training):
    settings = dataclasses.replace(QUICK, ppo=ppo, training=TrainingSettings(**training))
    root.mkdir(exist_ok=True)
    observer = observer or Silent()
    trainer = Trainer(pool, root, settings, seed, Budget(), observer)
    return trainer.run(Baseline(pool, corpus, None, observer))


def measured(pool, corpus, root):
    policy = directory.load(root / "saved_policy")
    return pool.link(list(pool.results([Job(m, policy) for m in corpus.modules], Silent()))).size


@pytest.mark.parametrize(
    "learner",
    [
        {
            "ppo": PpoSettings(steps=100, learning_rate=1e-3),
            "cloning_steps_per_label": 0,
            "rounds": 15,
        },
        {"ppo": PpoSettings(steps=0), "rounds": 2},
    ],
    ids=["ppo", "cloning"],
)
def test_each_learner_finds_a_gain_that_the_heuristic_misses(pool, corpus, tmp_path, learner):
    best = train(pool, corpus, tmp_path, **learner)
    assert best.gain > 0.1 and not best.is_start
    assert measured(pool, corpus, tmp_path) == best.programs[0].policy_bytes


def test_a_seed_repeats_a_run_on_a_single_module(pool, tmp_path):
    corpus = load(projects.corpus(tmp_path, projects.sources(1)))
    weights = []
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        assert train(pool, corpus, tmp_path / name, seed=seed, rounds=2).gain > 0.1
        weights.append(directory.load_network(tmp_path / name / "saved_policy"))
    assert weights[0].same_as(weights[1]) and not weights[0].same_as(weights[2])


def test_without_a_gain_the_cloned_heuristic_is_saved_and_a_later_run_goes_on(
    pool, corpus, tmp_path
):
    start = train(pool, corpus, tmp_path, rounds=0)
    assert start.is_start == "the cloned heuristic" and start.gain == 0
    gain = train(pool, corpus, tmp_path, rounds=1).gain
    observer = Silent()
    assert train(pool, corpus, tmp_path, observer=observer, rounds=2).gain >= gain > 0
    assert observer.messages == ["Resuming after round 1."] and observer.gains[0] == gain

    checkpoint = tmp_path / "checkpoint.npz"
    checkpoint.write_bytes(checkpoint.read_bytes()[:-100])
    with pytest.raises(UserError, match=r"checkpoint\.npz is cut short"):
        train(pool, corpus, tmp_path, rounds=3)


def test_a_policy_with_only_a_tflite_model_is_a_warm_start(pool, corpus, policy_dir, tmp_path):
    foreign = tmp_path / "foreign" / "saved_policy"
    foreign.mkdir(parents=True)
    directory.write_model(foreign, directory.load(policy_dir))
    best = train(pool, corpus, tmp_path / "out", rounds=0, warmstart_policy_dir=str(foreign))
    assert best.programs[0].policy_bytes == measured(pool, corpus, foreign.parent)
    with pytest.raises(UserError, match="another tool's files"):
        train(pool, corpus, foreign.parent, rounds=0)


def test_a_warm_start_that_harms_gives_way_to_the_cloned_heuristic(pool, policy_dir, tmp_path):
    corpus = load(projects.corpus(tmp_path, {"harmed.cc": projects.HARMED}))
    best = train(pool, corpus, tmp_path / "out", rounds=0, warmstart_policy_dir=str(policy_dir))
    assert (best.is_start, best.gain) == ("the cloned heuristic", 0)
    assert measured(pool, corpus, tmp_path / "out") == best.programs[0].baseline_bytes


def test_the_gain_carries_over_to_held_out_modules(pool, tmp_path):
    corpus = load(projects.corpus(tmp_path, projects.sources(10)))
    [program] = train(pool, corpus, tmp_path / "out", rounds=1, held_out_fraction=0.2).programs
    assert program.held_out_modules == 2
    assert program.held_out_policy_bytes < program.held_out_baseline_bytes


def test_large_rounds_with_analysts_learn_too(manager, toolchain, corpus, tmp_path):
    with Executor(manager, toolchain, 4, 60) as pool:
        pool.analysts.always = True
        best = train(pool, corpus, tmp_path, rounds=2)
        assert best.gain > 0.1 and pool.finished > 2 * 8
        assert measured(pool, corpus, tmp_path) == best.programs[0].policy_bytes


def test_a_short_run_on_a_sample_keeps_the_policy_of_a_long_one(
    pool, corpus, tmp_path, monkeypatch
):
    assert train(pool, corpus, tmp_path, rounds=0).is_start
    before = directory.load_network(tmp_path / "saved_policy")
    monkeypatch.setattr("compiler_opt.build.sampling.MAX_MODULES", 1)
    settings, observer = dataclasses.replace(QUICK, training=TrainingSettings(rounds=2)), Silent()
    trainer = Trainer(pool, tmp_path, settings, 0, Budget(), observer)
    trainer.run(Baseline(pool, corpus, Budget(), observer))
    assert trainer.candidates[-1].gain > 0.1 and "so it stays" in " ".join(observer.messages)
    assert directory.load_network(tmp_path / "saved_policy").same_as(before)
