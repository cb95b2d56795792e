import dataclasses
import functools
import json
import shutil

import pytest

from compiler_opt.corpus.corpus import load
from compiler_opt.learn.best_policy import BestPolicy, NoWorkingPolicy
from compiler_opt.learn.es_learner_test import evolve
from compiler_opt.learn.evaluation import (
    CLONE,
    FIRST_GUESS,
    HISTORY,
    KEPT,
    Evaluation,
    ProgramResult,
)
from compiler_opt.learn.training_test import train
from compiler_opt.link.spec import LinkSpec, Object
from compiler_opt.policy.directory import PolicyDirectory
from compiler_opt.policy.network import Network
from compiler_opt.policy.scope import Scope
from compiler_opt.testing import builds, projects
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


def offer(best, number, *sizes, origin=None):
    """Offers network `number`, under which programs of 1000 bytes come to `sizes`."""
    network = Network.threshold(number)
    if origin:
        best.note_origin(network, origin)
    results = tuple(ProgramResult(f"p{n}", 1000, size) for n, size in enumerate(sizes))
    return best.consider(network, Evaluation(results, 0, 0, best.origin_of(network)))


@pytest.fixture
def best(corpus, tmp_path):
    return BestPolicy(tmp_path, corpus, Scope(), Silent())


def test_the_smallest_so_far_is_saved_and_all_are_in_the_history(best, tmp_path):
    taken = [
        offer(best, number, size) for number, size in enumerate([1000, 900, 950, 900, 800, 990])
    ]
    assert taken == [True, True, False, False, True, False]
    assert best.directory.model() == best.network == Network.threshold(4)
    history = json.loads((tmp_path / HISTORY).read_text())
    assert (history["best"], len(history["candidates"])) == (4, 6)


def test_growing_one_program_outweighs_shrinking_another_by_three_times_as_much(best):
    assert offer(best, 0, 990, 1000) and not offer(best, 1, 960, 1010) and offer(best, 2, 940, 1010)


def test_only_the_clone_may_lose_to_the_heuristic(best):
    assert offer(best, 0, 1100) and not offer(best, 1, 1002)
    assert offer(best, 2, 1003, origin=CLONE) and not offer(best, 3, 1001)


def test_a_first_guess_counts_only_if_it_gains(best):
    assert not offer(best, 0, 1000, origin=FIRST_GUESS) and best.directory.is_empty
    assert offer(best, 1, 999, origin=FIRST_GUESS)


def test_a_smaller_sample_does_not_replace_what_the_whole_corpus_chose(best, corpus, tmp_path):
    offer(best, 0, 900)
    program = corpus.programs[0].part([corpus.modules[0].name])
    sample = dataclasses.replace(corpus, programs=(program,), left_out=2)
    later = BestPolicy(tmp_path, sample, Scope(), Silent())
    assert offer(later, 0, 950) and not offer(later, 1, 500)
    assert later.evaluation().is_start == KEPT and later.directory.model() == Network.threshold(0)


def test_if_every_network_fails_none_is_saved(best, tmp_path):
    best.reject(eager())
    with pytest.raises(NoWorkingPolicy, match="saved_policy was not written"):
        best.evaluation()
    assert [path.name for path in tmp_path.iterdir()] == ["evidence.json"]


def ppo(builder, corpus, root, start=None, **more):
    return train(builder, corpus, root, rounds=0, warmstart_policy_dir=start and str(start), **more)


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
def test_a_warm_start_that_fails_gives_way_to_the_clone(builder, policy_dir, tmp_path, learn, step):
    corpus, root = failing_at(step, tmp_path, builder.toolchain), tmp_path / "out"
    best = learn(builder, corpus, root, start=policy_dir)
    assert (best.is_start, best.gain) == ("the cloned heuristic", 0)
    history = json.loads((root / HISTORY).read_text())["candidates"]
    assert {each["is_start"] for each in history} == {"the cloned heuristic"}
    assert builds.rebuilt_size(builder, corpus, root) == best.programs[0].policy_bytes


def test_a_saved_policy_that_fails_is_set_aside_whatever_chose_it(builder, policy_dir, tmp_path):
    corpus, root = failing_at("link", tmp_path, builder.toolchain), tmp_path / "out"
    shutil.copytree(policy_dir, root / "saved_policy")
    (root / "evidence.json").write_text('{"version": 1, "modules": 900, "share": 1}')
    corpus = dataclasses.replace(corpus, left_out=99)
    progress = Silent()
    assert ppo(builder, corpus, root, progress=progress).is_start == "the cloned heuristic"
    assert f"moves to {root / 'failed_policy_1'}" in " ".join(progress.messages)
    assert PolicyDirectory(root / "failed_policy_1").model() == eager()
    assert PolicyDirectory.in_output(root).model() != eager()


def test_a_trained_policy_stays_out_of_other_languages_and_of_other_c():
    def untried(*trained_on):
        scope = Scope().trained_on(trained_on)
        return [name for name in ("x/a.c", "b.c", "new.cc", "a.m") if scope.is_untried_on(name)]

    assert untried("src/old.cc") == ["x/a.c", "b.c", "a.m"]
    assert untried("src/a.c") == ["b.c", "new.cc", "a.m"]
    assert untried("src/a.c", "") == []
