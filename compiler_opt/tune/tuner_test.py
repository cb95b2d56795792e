import pytest

from compiler_opt.build.baseline import Baseline
from compiler_opt.build.deployed import Deployed
from compiler_opt.build.progress import Budget
from compiler_opt.corpus.corpus import load
from compiler_opt.errors import UserError
from compiler_opt.learn.evaluation import Evaluation, ProgramResult
from compiler_opt.learn.settings import CloningSettings, Settings
from compiler_opt.testing import projects
from compiler_opt.testing.commands import Silent
from compiler_opt.tune.shrink import training_pays
from compiler_opt.tune.stage import Stage
from compiler_opt.tune.tuner import Tuner


def tune(pool, corpus, output, model=None, budget=None, observer=None):
    observer = observer or Silent()
    settings = Settings(cloning=CloningSettings(steps=50))
    tuner = Tuner(pool, Stage(corpus, output, budget or Budget(), observer), 0)
    tuned = tuner.run(Baseline(pool, corpus, None, observer), model, settings)
    saved = Deployed.load(output / "saved_policy", pool.toolchain.features)
    rebuilt = list(pool.results([saved.job(module) for module in corpus.modules], observer))
    assert pool.link(rebuilt).size == tuned.build.size <= tuned.baseline.size
    return tuned


def test_the_search_beats_the_heuristic_and_resumes(pool, corpus, tmp_path):
    tuned = tune(pool, corpus, tmp_path)
    assert tuned.build.size < 0.9 * tuned.baseline.size and not tuned.exceptions.use_model
    observer = Silent()
    assert tune(pool, corpus, tmp_path, None, Budget(0), observer).build.size == tuned.build.size
    assert "No time is left for tuning" in observer.messages[-1]


def test_a_module_that_the_policy_harms_goes_back_to_the_heuristic(pool, policy_dir, tmp_path):
    corpus = load(projects.corpus(tmp_path, {"harmed.cc": projects.HARMED, **projects.sources(1)}))
    tuned = tune(pool, corpus, tmp_path / "out", policy_dir, Budget(0))
    assert tuned.exceptions.heuristic_modules == {"harmed.cc.o": "harmed.cc"}
    assert tuned.build.size < tuned.baseline.size


def test_a_policy_that_only_harms_leaves_the_size_of_oz(pool, policy_dir, tmp_path):
    corpus = load(projects.corpus(tmp_path, {"harmed.cc": projects.HARMED}))
    tuned = tune(pool, corpus, tmp_path / "out", policy_dir)
    assert tuned.build.size == tuned.baseline.size


def test_a_trainers_policy_is_not_overwritten(pool, corpus, policy_dir, tmp_path):
    (tmp_path / "saved_policy").symlink_to(policy_dir)
    with pytest.raises(UserError, match="is not from tune"):
        tune(pool, corpus, tmp_path)


@pytest.mark.parametrize(("sizes", "pays"), [([100, 98, 94, 90], True), ([100, 90, 91, 90], False)])
def test_training_goes_on_while_it_gains_more_than_tuning_would(sizes, pays):
    candidates = [Evaluation((ProgramResult("p", 100, size),), 0, 0, None) for size in sizes]
    assert training_pays(candidates, found_per_trial=0.02) == pays


def test_a_flip_that_only_seems_to_pay_does_not_hide_one_that_does(pool, tmp_path):
    """The link names only one copy of each caller, so credit misses most of their growth."""
    text = """int effect(int); static volatile int state;
    static int twice(int x) { return effect(x + 1) + state; }
    static int often(int x) { return effect(x) * effect(x + 1) + effect(x - state) / effect(3); }
    int second(int x) { return twice(x) - twice(x + state); }
    int third(int x) { return often(x) + often(often(x + 1)); }"""
    corpus = load(projects.corpus(tmp_path, {f"{copy}.cc": text for copy in range(4)}))
    tuned = tune(pool, corpus, tmp_path / "out")
    assert tuned.build.size < tuned.baseline.size
