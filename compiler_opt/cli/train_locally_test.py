import csv
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from compiler_opt.policy.directory import PolicyDirectory
from compiler_opt.testing import commands, projects
from compiler_opt.testing.processes import ended, eventually, mentioning

CHECKOUT = Path(__file__).parents[2]
GIN = "compiler_opt/rl/inlining/gin_configs"


def test_upstreams_demo_commands(toolchain, tmp_path):
    build = projects.write_build(tmp_path / "build", projects.sources())
    corpus, trace, vocab, warm, model, report = (tmp_path / name for name in "ctvwmr")
    tools = [f"--gin_bindings=clang_path='{toolchain.clang}'"]
    tools += [f"--gin_bindings=llvm_size_path='{toolchain.llvm_size}'"]
    common = f"--gin_files={GIN}/common.gin"

    def script(path, *arguments):
        command = [sys.executable, f"compiler_opt/{path}.py", *arguments]
        finished = subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True)
        assert finished.returncode == 0, finished.stderr
        # TensorFlow's noise stays off the terminal: there are only our own progress lines.
        assert all(line.startswith("[") for line in finished.stderr.splitlines()), finished.stderr
        return finished.stdout

    script(
        "tools/extract_ir",
        *("--cmd_filter=^-O2|-Os|-Oz$", f"--input={build}/compile_commands.json"),
        *("--input_type=json", f"--output_dir={corpus}"),
    )
    script(
        "tools/generate_default_trace",
        *(f"--data_path={corpus}", f"--output_path={trace}", common, *tools, "--sampling_rate=0.7"),
        "--gin_bindings=config_registry.get_configuration.implementation=@configs.InliningConfig",
    )
    script("tools/generate_vocab", common, "--input", trace, "--output_dir", vocab)
    assert len((vocab / "cost_estimate.buckets").read_text().split()) == 1000
    cloned = script(
        "rl/train_bc",
        *(f"--root_dir={warm}", f"--data_path={trace}"),
        f"--gin_files={GIN}/behavioral_cloning_nn_agent.gin",
        f"--gin_bindings=get_observation_processing_layer_creator.quantile_file_dir='{vocab}'",
    )
    assert "repeats 100.00%" in cloned
    trained = script(
        "rl/train_locally",
        *(f"--root_dir={model}", f"--data_path={corpus}", *tools),
        f"--gin_files={GIN}/ppo_nn_agent.gin",
        f'--gin_bindings=train_eval.warmstart_policy_dir="{warm}/saved_policy"',
        "--gin_bindings=train_eval.num_policy_iterations=2",
        "--gin_bindings=train_eval.num_iterations=5",
    )
    assert "% smaller" in trained
    tags = EventAccumulator(str(model)).Reload().Tags()["tensors"]
    assert {"gain/best", "loss/ppo", "loss/cloning"} <= set(tags)
    script(
        "tools/generate_default_trace",
        *(f"--data_path={corpus}", f"--policy_path={model}/saved_policy", common, *tools),
        f"--output_performance_path={report}",
    )
    rows = list(csv.reader(report.read_text().splitlines()))
    assert len(rows) == 3
    assert all(key == "default" and int(after) < int(before) for _, key, before, after in rows)


@pytest.mark.parametrize("fault", ["ctrl-c", "kill", "worker"])
def test_a_stopped_run_leaves_nothing_behind_and_resumes(corpus_dir, tmp_path, fault):
    root, scratch = tmp_path / "out", tmp_path / "tmp"
    scratch.mkdir()
    briefly = ["train_locally", "--num_workers=2", *commands.BRIEFLY.split()]
    with subprocess.Popen(
        commands.line(*briefly, data_path=corpus_dir, root_dir=root),
        env={**os.environ, "TMPDIR": str(scratch)},
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as trainer:
        eventually((root / "checkpoint.npz").exists)
        assert "another run" in commands.fail("train_locally", data_path=corpus_dir, root_dir=root)

        def while_compiling():
            tree = psutil.Process(trainer.pid).children(recursive=True)
            return next(((tree, p.parent()) for p in tree if "-cc1" in p.cmdline()), None)

        tree, worker = eventually(while_compiling)
        if fault == "ctrl-c":
            os.killpg(trainer.pid, signal.SIGINT)
        elif fault == "kill":
            trainer.kill()
        else:
            worker.kill()
            assert any("Its job runs again" in line for line in trainer.stderr)
            trainer.terminate()
        messages = trainer.communicate(timeout=60)[1]
    assert "Traceback" not in messages
    assert trainer.returncode == {"ctrl-c": 130, "kill": -9, "worker": 130}[fault]
    eventually(lambda: all(map(ended, tree)) and not list(scratch.glob("compiler-opt-*")))
    PolicyDirectory(root / "saved_policy").tflite()
    if fault != "kill":
        return  # That is the hardest to resume from.
    again = commands.succeed(
        *briefly,
        data_path=corpus_dir,
        root_dir=root,
        gin_bindings="TrainingSettings.rounds=2",
    )
    assert re.search(r"Resuming after round \d", again.stderr) and "% smaller" in again.stdout


def test_a_clang_older_than_the_bitcode_is_refused_as_doctor_says(corpus_dir, tmp_path):
    flags = {"data_path": corpus_dir, "clang_path": "clang-19"}
    message = commands.fail("train_locally", root_dir=tmp_path, **flags)
    assert "is from clang 22" in message and message == commands.fail(
        "compiler-opt doctor", **flags
    )


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"time_budget": "soon"}, "such as 600, 90s"),
        ({"data_path": "/"}, "is not a corpus"),
        (
            {"gin_bindings": "flags_to_replace.replace_flags={'-absent': '1'}"},
            "-absent exactly once",
        ),
    ],
)
def test_bad_input_is_a_message(corpus_dir, tmp_path, flags, message):
    flags = {"data_path": corpus_dir, "root_dir": tmp_path, **flags}
    assert message in commands.fail("train_locally", **flags)


def test_ctrl_z_holds_clang_and_its_timeout(corpus_dir, tmp_path):
    """The launcher program keeps each compile alive until the test opens the gate."""
    gate, launcher = tmp_path / "gate", tmp_path / "wait"
    launcher.write_text(f'#!/bin/sh\nuntil [ -e {gate} ]; do sleep 0.01; done\nexec "$@"\n')
    launcher.chmod(0o755)
    command = commands.line(
        "generate_default_trace",
        data_path=corpus_dir,
        num_workers=1,
        compilation_timeout=3,
        gin_bindings=f"launcher_path='{launcher}'",
    )
    with subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True) as job:
        waiting = min(eventually(lambda: mentioning(f"sh {launcher}")), key=lambda p: p.pid)
        os.killpg(job.pid, signal.SIGTSTP)
        time.sleep(1)
        gate.touch()
        time.sleep(3)
        ran_on = ended(waiting)
        os.killpg(job.pid, signal.SIGCONT)
        assert b"3 compiled" in job.communicate(timeout=60)[0]
    assert not ran_on
