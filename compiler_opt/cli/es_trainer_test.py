import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from compiler_opt.policy.directory import PolicyDirectory
from compiler_opt.testing import commands
from compiler_opt.testing.processes import eventually

CHECKOUT = Path(__file__).parents[2]
GIN = "compiler_opt/es/inlining/gin_configs"


def test_upstreams_command_is_killed_and_resumes(corpus_dir, policy_dir, tmp_path):
    command = [sys.executable, "compiler_opt/es/es_trainer.py", "--num_workers", "2"]
    command += ["--gin_files", f"{GIN}/inlining.gin", "--gin_files", f"{GIN}/blackbox_learner.gin"]
    command += ["--train_corpora", corpus_dir, "--output_path", tmp_path]
    command += [f"--pretrained_policy_path={policy_dir}", "--request_deadline=30"]
    command += ["--gin_bindings=BlackboxLearnerConfig.total_num_perturbations=2"]
    with subprocess.Popen(command, cwd=CHECKOUT, stderr=subprocess.DEVNULL) as trainer:
        eventually((tmp_path / "checkpoint.npz").exists)
        trainer.send_signal(signal.SIGKILL)
    PolicyDirectory(tmp_path / "saved_policy").tflite()

    command += ["--gin_bindings=BlackboxLearnerConfig.total_steps=3"]
    again = subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True, timeout=300)
    assert again.returncode == 0, again.stderr
    assert "Resuming after step" in again.stderr and "--request_deadline" in again.stderr
    assert "% smaller" in again.stdout and "none is left" not in again.stderr
    done = subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True, timeout=300)
    assert "The steps are set to 3 in all, so none is left" in done.stderr


def test_a_policy_that_crashes_clang_is_neither_followed_nor_saved(
    corpus_dir, policy_dir, tmp_path
):
    """The launcher lets the first two builds through: the heuristic's, and the warm start's."""
    launcher, count = tmp_path / "crash", tmp_path / "count"
    launcher.write_text(
        f'#!/bin/sh\ncase "$*" in *.bc*) echo >> {count}; [ $(wc -l < {count}) -le 6 ] || exit 1;;'
        ' esac\nexec "$@"\n'
    )
    launcher.chmod(0o755)
    finished = commands.succeed(
        "es_trainer",
        train_corpora=corpus_dir,
        output_path=tmp_path / "out",
        pretrained_policy_path=policy_dir,
        gin_bindings=[f"launcher_path='{launcher}'", "EvolutionSettings.steps=1"],
    )
    assert len(count.read_text()) > 6 and "is the warm start" in finished.stdout
    assert json.loads((tmp_path / "out/history.json").read_text())["best"] == 0


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"train_corpora": ""}, "--train_corpora is required"),
        ({"pretrained_policy_path": "/"}, "model.tflite"),
        ({"gin_bindings": "EvolutionSettings.optimizer='sgd'"}, "must be 'adam' or 'momentum'"),
    ],
)
def test_bad_input_is_a_message(corpus_dir, tmp_path, flags, message):
    flags = {"train_corpora": corpus_dir, "output_path": tmp_path, **flags}
    assert message in commands.fail("es_trainer", **flags)
