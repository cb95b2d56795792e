"""A policy that does not compile or link is never the best, for either trainer."""

import dataclasses
import functools
import json
import shutil

import pytest

from compiler_opt.build.baseline import Baseline
from compiler_opt.build.runner import Job
from compiler_opt.corpus.corpus import load
from compiler_opt.learn.best_policy import WARM_START, BestPolicy, NoWorkingPolicy
from compiler_opt.learn.evaluation import HISTORY, Evaluation
from compiler_opt.learn.evolver_test import evolve
from compiler_opt.learn.trainer_test import train
from compiler_opt.link.spec import LinkSpec, Object
from compiler_opt.policy import directory
from compiler_opt.testing import projects
from compiler_opt.testing.commands import Silent
from compiler_opt.testing.policies import eager

# The eager policy inlines `once`, and so calls `trap`.
SOURCE = """
    volatile int one = 1;
    __attribute__((noinline)) int effect(int x) { return x + one; }
    ATTRIBUTE void trap();
    inline int once(int x) {
        if (__builtin_constant_p(x)) trap();
        return effect(x) + effect(x + 1) + effect(x + 2);
    }
    int main() { return once(1) - 1; }
"""


def ppo(pool, corpus, root, start=None, **more):
    return train(pool, corpus, root, rounds=0, warmstart_policy_dir=start and str(start), **more)


both_trainers = pytest.mark.parametrize(
    "learn", [ppo, functools.partial(evolve, steps=0)], ids=["ppo", "es"]
)


def failing_at(step, folder, toolchain):
    attribute = '__attribute__((error("was inlined")))' if step == "compile" else ""
    corpus = load(projects.corpus(folder, {"a.cc": SOURCE.replace("ATTRIBUTE", attribute)}))
    [program] = corpus.programs
    arguments = ("-e", "main", Object(program.modules[0].name))
    link = LinkSpec("app", str(toolchain.linker), str(folder), arguments)
    return dataclasses.replace(corpus, programs=(dataclasses.replace(program, links=(link,)),))


@both_trainers
@pytest.mark.parametrize("step", ["compile", "link"])
def test_a_warm_start_that_fails_gives_way_to_the_clone(pool, policy_dir, tmp_path, learn, step):
    corpus, root = failing_at(step, tmp_path, pool.toolchain), tmp_path / "out"
    best = learn(pool, corpus, root, start=policy_dir)
    assert (best.is_start, best.gain) == ("the cloned heuristic", 0)
    history = json.loads((root / HISTORY).read_text())["candidates"]
    assert {each["is_start"] for each in history} == {"the cloned heuristic"}
    saved = directory.load(root / "saved_policy")
    [built] = pool.results([Job(module, saved) for module in corpus.modules], Silent())
    assert pool.link([built], corpus.programs[0].links).size == best.programs[0].policy_bytes


def test_a_saved_policy_that_fails_is_set_aside_whatever_chose_it(
    pool, policy_dir, tmp_path, monkeypatch
):
    corpus, root = failing_at("link", tmp_path, pool.toolchain), tmp_path / "out"
    shutil.copytree(policy_dir, root / "saved_policy")
    (root / "evidence.json").write_text('{"version": 1, "modules": 900, "share": 1}')
    monkeypatch.setattr(Baseline, "share", 0.01)
    observer = Silent()
    assert ppo(pool, corpus, root, observer=observer).is_start == "the cloned heuristic"
    assert f"moves to {root / 'failed_policy_1'}" in " ".join(observer.messages)
    assert directory.load_network(root / "failed_policy_1").same_as(eager())
    assert not directory.load_network(root / "saved_policy").same_as(eager())


def test_if_every_policy_fails_none_is_saved(pool, corpus, tmp_path):
    champion = BestPolicy(tmp_path, pool.toolchain.features, list, Silent())

    def measure(network):
        assert champion.consider(network, Evaluation((), 0, 0, None), broken=True) == {}

    champion.open(Baseline(pool, corpus, None, Silent()), eager(), WARM_START, measure, eager)
    with pytest.raises(NoWorkingPolicy, match="saved_policy was not written"):
        _ = champion.best
    assert [path.name for path in tmp_path.iterdir()] == ["evidence.json"]
