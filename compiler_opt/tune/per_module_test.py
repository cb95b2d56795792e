import shutil

import pytest

from compiler_opt.build.baseline import Baseline
from compiler_opt.build.progress import Budget
from compiler_opt.corpus.corpus import load
from compiler_opt.learn.settings import Settings
from compiler_opt.policy.exceptions import FILE_NAME, Exceptions
from compiler_opt.testing import projects
from compiler_opt.testing.commands import Silent
from compiler_opt.tune.stage import Stage
from compiler_opt.tune.tuner import Tuner


@pytest.mark.parametrize("target", ["arm64-apple-macos11", "x86_64-w64-windows-gnu"])
def test_credit_per_module_finds_gains_and_says_so(pool, policy_dir, tmp_path, monkeypatch, target):
    monkeypatch.setattr("compiler_opt.search.hill_climbing._MIN_BARREN_TRIALS", 4)
    flags = ["-Oz", "-ffunction-sections", f"--target={target}"]
    corpus = load(projects.corpus(tmp_path, projects.sources(2), flags=flags))
    saved = shutil.copytree(policy_dir, tmp_path / "saved_policy")
    (saved / FILE_NAME).write_text(Exceptions(use_model=False).to_json())
    observer = Silent()

    tuner = Tuner(pool, Stage(corpus, tmp_path, Budget(), observer), 0)
    tuned = tuner.run(Baseline(pool, corpus, None, observer), None, Settings())

    assert tuned.build.size < tuned.baseline.size
    assert any("credit is per module" in message for message in observer.messages)
