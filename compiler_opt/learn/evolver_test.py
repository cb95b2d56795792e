import json

import numpy as np
import pytest

from compiler_opt.build.baseline import Baseline
from compiler_opt.build.progress import Budget
from compiler_opt.corpus.corpus import load
from compiler_opt.learn.checkpoint import Checkpoint
from compiler_opt.learn.evaluation import HISTORY
from compiler_opt.learn.evolver import Evolver
from compiler_opt.learn.search_state import SearchState
from compiler_opt.learn.settings import (
    CloningSettings,
    EvolutionSettings,
    Settings,
    TrainingSettings,
)
from compiler_opt.learn.trainer_test import measured, train
from compiler_opt.testing import projects
from compiler_opt.testing.commands import Silent


def evolve(pool, corpus, root, seed=0, start=None, observer=None, budget=None, **evolution):
    settings = Settings(
        cloning=CloningSettings(steps=100),
        training=TrainingSettings(warmstart_policy_dir=start and str(start)),
        evolution=EvolutionSettings(**{"pairs": 5, "flip_share": 0.15, **evolution}),
    )
    root.mkdir(exist_ok=True)
    observer = observer or Silent()
    evolver = Evolver(pool, root, settings, seed, budget or Budget(), observer)
    return evolver.run(Baseline(pool, corpus, None, observer))


def state(pool, root):
    return SearchState.restore(Checkpoint.read(root, pool.toolchain.features))


@pytest.fixture(scope="module")
def clone(pool, corpus, tmp_path_factory):
    root = tmp_path_factory.mktemp("clone")
    best = evolve(pool, corpus, root, steps=0)
    assert (best.is_start, best.gain) == ("the cloned heuristic", 0)
    return root / "saved_policy"


@pytest.mark.parametrize(("optimizer", "modules"), [("adam", 1), ("momentum", None)])
def test_it_finds_a_gain_that_the_heuristic_misses(
    pool, corpus, clone, tmp_path, optimizer, modules
):
    best = evolve(
        pool, corpus, tmp_path, start=clone, steps=5, optimizer=optimizer, modules_per_pair=modules
    )
    assert best.gain > 0.05 and not best.is_start
    assert measured(pool, corpus, tmp_path) == best.programs[0].policy_bytes


def test_a_seed_repeats_a_run_even_one_that_was_resumed(pool, corpus, clone, tmp_path):
    observer = Silent()
    for name, seed, steps in (("a", 1, 2), ("b", 1, 1), ("b", 1, 2), ("c", 2, 2)):
        evolve(pool, corpus, tmp_path / name, seed, clone, observer, steps=steps, pairs=3)
    a, b, c = (state(pool, tmp_path / name).position.tolist() for name in "abc")
    assert a == b != c and "Resuming after step 1." in observer.messages


def test_equal_rewards_take_no_step(pool, policy_dir, tmp_path):
    """Inlined or not, the call has no effect, and goes."""
    source = "int idle(int x) { return x; }\nvoid user(int x) { idle(x); }"
    corpus = load(projects.corpus(tmp_path, {"idle.c": source}))
    best = evolve(pool, corpus, tmp_path / "out", start=policy_dir, steps=2, flip_share=0.4)
    stopped = state(pool, tmp_path / "out")
    assert not stopped.position.any() and stopped.moments.steps == 0
    assert best.is_start == "the warm start"


def test_a_step_that_gains_nothing_does_not_replace_the_best(pool, corpus, policy_dir, tmp_path):
    best = evolve(pool, corpus, tmp_path, start=policy_dir, steps=1, step_size=100, flip_share=0.4)
    first, last = json.loads((tmp_path / HISTORY).read_text())["candidates"]
    assert last["programs"][0]["policy_bytes"] >= first["programs"][0]["policy_bytes"]
    assert best.is_start == "the warm start" and not last["is_start"]
    assert measured(pool, corpus, tmp_path) == best.programs[0].policy_bytes


def test_a_spent_budget_leaves_the_measured_start(pool, corpus, policy_dir, tmp_path):
    best = evolve(pool, corpus, tmp_path, start=policy_dir, budget=Budget(0))
    assert best.is_start == "the warm start" and best.gain > 0.1


def test_either_trainer_goes_on_from_the_others_checkpoint(pool, corpus, clone, tmp_path):
    evolve(pool, corpus, tmp_path, start=clone, steps=1)
    gain = train(pool, corpus, tmp_path, rounds=2).gain
    assert gain > 0 and state(pool, tmp_path) is None
    reached = Checkpoint.read(tmp_path, pool.toolchain.features).current
    assert evolve(pool, corpus, tmp_path, steps=3, pairs=2).gain >= gain
    resumed = state(pool, tmp_path)
    assert resumed.space.start.same_as(reached) and np.isfinite(resumed.position).all()
