"""The commands of the wheel without extras, on the newest Python, away from the checkout."""

import json
import shutil
import socket
import subprocess

import numpy as np
import pytest

from compiler_opt.clang import tools
from compiler_opt.testing import commands, light_install, projects, released_data

pytestmark = pytest.mark.light

_LEARNING = ["CloningSettings.steps=150", "TrainingSettings.rounds=2"]
_LEARNING += ["SearchSettings.steps_per_kind=2"]
_SHRINK = ["--input=plain", "--seed=3", "--num_workers=1", "--kinds=inlining,passes"]
_SHRINK += [f"--link_command={' '.join(released_data.link_command('plain'))}"]
_SHRINK += [f"--gin_bindings={binding}" for binding in _LEARNING]


@pytest.fixture
def data(tmp_path):
    return released_data.unpack(tmp_path)


def linked_bytes(output):
    """Without the policy, and with it."""
    report = json.loads((output / "report.json").read_text())
    return report["baseline"]["linked_bytes"], report["policy"]["linked_bytes"]


def size(program):
    listing = subprocess.check_output([tools.find("llvm-size"), program], text=True)
    text, data, *_ = listing.splitlines()[1].split()
    return int(text) + int(data)


def assert_asks_for(extra, line, folder):
    said = light_install.run(line, cwd=folder)
    *_, error, install = said.stderr.splitlines()
    assert said.returncode == 1 and error.startswith("error: "), said.stderr
    assert error.endswith("Install them with:") and f".whl[{extra}]" in install


def test_shrink_learns_as_the_full_install_does_and_the_launcher_gives_its_program(data):
    released_data.build(data / "plain")
    said = light_install.succeed("compiler-opt shrink --output_dir=light", *_SHRINK, cwd=data)
    assert "Training" in said.stderr and "<svg" in (data / "light/report.html").read_text()
    before, after = linked_bytes(data / "light")
    launcher = ["compiler-opt-cc", f"--policy_path={data}/light/saved_policy"]
    program = released_data.build(data / "plain", launcher, light_install.environment())
    assert size(program) == after < before

    released_data.build(data / "plain")
    commands.succeed("compiler-opt shrink", "--output_dir=full", *_SHRINK, cwd=data)
    assert linked_bytes(data / "full") == (before, after)
    with (
        np.load(data / "light/saved_policy/network.npz") as light,
        np.load(data / "full/saved_policy/network.npz") as full,
    ):
        assert light.files == full.files
        for name in light.files:
            if light[name].dtype.kind == "f":
                # The two versions of NumPy bring their own BLAS, which may round differently.
                np.testing.assert_allclose(light[name], full[name], atol=1e-3, err_msg=name)
            else:
                np.testing.assert_array_equal(light[name], full[name], err_msg=name)


def test_the_corpus_tools_tune_evaluate_and_doctor(tmp_path):
    def succeed(line):
        return light_install.succeed(line, cwd=tmp_path).stdout

    projects.write_build(tmp_path / "build", projects.sources(1))
    succeed("extract_ir --input=build --output_dir=all/extracted")
    (tmp_path / "bitcode").mkdir()
    shutil.copy(tmp_path / "all/extracted/m0.cc.o.bc", tmp_path / "bitcode")
    arguments = "--default_args=-cc1 -Oz -emit-obj"
    light_install.succeed(
        "make_corpus --input_dir=bitcode --output_dir=made", arguments, cwd=tmp_path
    )
    assert (tmp_path / "made/corpus_description.json").exists()
    succeed("combine_training_corpus --root_dir=all")
    quickly = " ".join(f"--gin_bindings={each}" for each in _LEARNING)
    succeed(f"compiler-opt tune --data_path=all --output_dir=tuned {quickly}")
    inputs = "--data_path=all --policy_path=tuned/saved_policy"
    assert "% smaller" in succeed(f"compiler-opt evaluate {inputs} --output_dir=report")
    assert "loads" in succeed(f"compiler-opt doctor {inputs}")


def test_every_command_gives_its_help(tmp_path):
    scripts = [
        path.name
        for path in light_install.scripts().iterdir()
        if not path.is_symlink() and b"from compiler_opt." in path.read_bytes()
    ]
    assert "train_locally" in scripts
    for command in [*scripts, "compiler-opt demo", "compiler-opt export"]:
        assert f"usage: {command}" in light_install.succeed(command, "--help", cwd=tmp_path).stdout


@pytest.mark.parametrize(
    "line",
    [
        "train_locally --data_path=shrink/corpus --root_dir=new",
        "es_trainer --train_corpora=shrink/corpus --output_path=new",
        "train_bc --data_path=trace --root_dir=new",
        "generate_default_trace --data_path=shrink/corpus --output_path=new",
        "generate_vocab --input=trace --output_dir=new",
        "feature_importance --data_path=trace --model_path=ppo/saved_policy --output_file=new",
        "compiler-opt export --policy_path=shrink/saved_policy",
    ],
)
def test_a_command_that_needs_tensorflow_prints_the_line_that_installs_it(data, line):
    assert_asks_for("train", line, data)


def test_a_policy_that_is_only_a_tflite_model_asks_for_the_train_extra(data):
    (data / "ppo/saved_policy/network.npz").unlink()
    flags = "--data_path=shrink/corpus --policy_path=ppo/saved_policy --output_dir=new"
    assert_asks_for("train", f"compiler-opt evaluate {flags}", data)


def test_a_scheduler_asks_for_the_cluster_extra(data):
    with socket.create_server(("127.0.0.1", 0)) as server:
        flags = "--data_path=shrink/corpus --output_dir=new"
        flags += f" --scheduler=tcp://127.0.0.1:{server.getsockname()[1]}"
        assert_asks_for("cluster", f"compiler-opt tune {flags}", data)


def test_it_takes_at_most_150_mb():
    usage = subprocess.check_output(["du", "-s", "--block-size=MB", light_install.scripts().parent])
    assert int(usage.partition(b"MB")[0]) <= 150
