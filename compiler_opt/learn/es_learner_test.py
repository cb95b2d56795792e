import json

import numpy as np
import pytest

from compiler_opt.build.time_plan import Budget
from compiler_opt.corpus.corpus import load
from compiler_opt.learn.checkpoint import Checkpoint
from compiler_opt.learn.es_learner import EsLearner
from compiler_opt.learn.es_state import EsState
from compiler_opt.learn.evaluation import HISTORY
from compiler_opt.learn.training_test import train
from compiler_opt.settings import EvolutionSettings, TrainingSettings
from compiler_opt.testing import builds, projects
from compiler_opt.testing.builds import rebuilt_size
from compiler_opt.testing.commands import Silent


def evolve(builder, corpus, root, seed=0, start=None, progress=None, budget=None, **evolution):
    sections = {
        "training": TrainingSettings(warmstart_policy_dir=start and str(start)),
        "evolution": EvolutionSettings(**{"pairs": 5, "flip_share": 0.15, **evolution}),
    }
    return builds.train(builder, corpus, root, EsLearner, seed, progress, budget, **sections)


def state(builder, root):
    return EsState.restore(Checkpoint.read(root, builder.toolchain.features))


@pytest.fixture(scope="module")
def clone(builder, corpus, tmp_path_factory):
    root = tmp_path_factory.mktemp("clone")
    best = evolve(builder, corpus, root, steps=0)
    assert (best.is_start, best.gain) == ("the cloned heuristic", 0)
    return root / "saved_policy"


@pytest.mark.parametrize(("optimizer", "modules"), [("adam", 1), ("momentum", None)])
def test_it_finds_a_gain_that_the_heuristic_misses(
    builder, corpus, clone, tmp_path, optimizer, modules
):
    best = evolve(
        builder,
        corpus,
        tmp_path,
        start=clone,
        steps=5,
        optimizer=optimizer,
        modules_per_pair=modules,
    )
    assert best.gain > 0.05 and not best.is_start
    assert rebuilt_size(builder, corpus, tmp_path) == best.programs[0].policy_bytes


def test_a_seed_repeats_a_run_even_one_that_was_resumed(builder, corpus, clone, tmp_path):
    progress = Silent()
    for name, seed, steps in (("a", 1, 2), ("b", 1, 1), ("b", 1, 2), ("c", 2, 2)):
        evolve(builder, corpus, tmp_path / name, seed, clone, progress, steps=steps, pairs=3)
    a, b, c = (state(builder, tmp_path / name).position.tolist() for name in "abc")
    assert a == b != c and "Resuming after step 1." in progress.messages


def test_equal_rewards_take_no_step(builder, policy_dir, tmp_path):
    """Inlined or not, the call has no effect, and goes."""
    source = "int idle(int x) { return x; }\nvoid user(int x) { idle(x); }"
    corpus = load(projects.corpus(tmp_path, {"idle.c": source}))
    best = evolve(builder, corpus, tmp_path / "out", start=policy_dir, steps=2, flip_share=0.4)
    stopped = state(builder, tmp_path / "out")
    assert not stopped.position.any() and stopped.moments.steps == 0
    assert best.is_start == "the warm start"


def test_a_step_that_gains_nothing_does_not_replace_the_best(builder, corpus, policy_dir, tmp_path):
    best = evolve(
        builder, corpus, tmp_path, start=policy_dir, steps=1, step_size=100, flip_share=0.4
    )
    first, last = json.loads((tmp_path / HISTORY).read_text())["candidates"]
    assert last["programs"][0]["policy_bytes"] >= first["programs"][0]["policy_bytes"]
    assert best.is_start == "the warm start" and not last["is_start"]
    assert rebuilt_size(builder, corpus, tmp_path) == best.programs[0].policy_bytes


def test_a_spent_budget_leaves_the_measured_start(builder, corpus, policy_dir, tmp_path):
    best = evolve(builder, corpus, tmp_path, start=policy_dir, budget=Budget(0))
    assert best.is_start == "the warm start" and best.gain > 0.1


def test_either_trainer_goes_on_from_the_others_checkpoint(builder, corpus, clone, tmp_path):
    evolve(builder, corpus, tmp_path, start=clone, steps=1)
    gain = train(builder, corpus, tmp_path, rounds=2).gain
    assert gain > 0 and state(builder, tmp_path) is None
    reached = Checkpoint.read(tmp_path, builder.toolchain.features).current
    assert evolve(builder, corpus, tmp_path, steps=3, pairs=2).gain >= gain
    resumed = state(builder, tmp_path)
    assert resumed.space.start == reached and np.isfinite(resumed.position).all()
