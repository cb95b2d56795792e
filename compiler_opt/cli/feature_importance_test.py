import json
import shutil

import numpy as np
import pytest
from matplotlib.figure import Figure

from compiler_opt.cli.feature_importance import main


@pytest.fixture
def run(trace_file, policy_dir, tmp_path, monkeypatch):
    """Runs in this process, where TensorFlow is loaded already. Returns the exit status."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([f"--data_path={trace_file}", f"--model_path={policy_dir}", *arguments])
        return stop.value.code

    return run


def check(path, explained):
    fields = json.loads(path.read_text())
    values = np.array(fields["shap_values"])
    assert fields["explained"] == explained
    assert values.shape == np.shape(fields["data"]) == (len(values), len(fields["feature_names"]))
    total = values.sum(axis=1) + fields["expected_values"]
    assert total == pytest.approx(fields["outputs"], abs=1e-6)
    used = np.array(fields["feature_names"])[values.any(axis=0)]
    assert sorted(used) == ["callee_users", "cost_estimate"]
    return fields


def test_the_command_finds_what_the_policy_reads(run, capsys, tmp_path):
    assert run("--output_file=a.json") == 0
    printed = capsys.readouterr().out
    check(tmp_path / "a.json", "probability")
    assert "cost_estimate" in printed and "node_count" not in printed
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


def test_any_tflite_policy_is_explained_by_its_decision(run, exported_dir, tmp_path):
    shutil.copytree(exported_dir, "plain", ignore=shutil.ignore_patterns("*.npz", "policy.json"))
    assert run("--model_path=plain", "--output_file=a.json", "--plot_file=b.svg") == 0
    assert set(check(tmp_path / "a.json", "decision")["outputs"]) == {0, 1}
    assert (tmp_path / "b.svg").exists() and not (tmp_path / "a.png").exists()


def test_only_a_plot_that_is_named_replaces_the_users_own(run, capsys, tmp_path):
    Figure().savefig("a.png")
    mine = (tmp_path / "a.png").read_bytes()
    assert run("--output_file=a.json") == 1
    assert "a.png would be replaced" in capsys.readouterr().err
    assert (tmp_path / "a.png").read_bytes() == mine and not (tmp_path / "a.json").exists()
    assert run("--output_file=a.json", "--plot_file=a.png", "--num_examples=1") == 0
    assert (tmp_path / "a.png").read_bytes() != mine


def test_a_seed_repeats_a_run(run, tmp_path):
    def result(seed):
        assert run("--output_file=a.json", "--num_examples=9", f"--seed={seed}") == 0
        return json.loads((tmp_path / "a.json").read_text())

    first = result(1)
    assert len(first["data"]) == 9
    assert first == result(1) != result(2)


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("--model_path=.", "is not a policy directory"),
        ("--data_path=absent", "there is no trace absent"),
        ("--plot_file=a.bmp", "must end in .png"),
        ("--output_file=a.png", "the plot would overwrite a.png"),
        ("--output_file=.", "is a folder"),
        ("--num_examples=0", "num_examples"),
    ],
)
def test_bad_input_is_a_message(run, capsys, argument, message):
    assert run(argument) != 0
    assert message in capsys.readouterr().err
