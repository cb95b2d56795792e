"""What version 0.2 stored still opens whole, resumes, and gives the same inlining."""

import json
import re
import subprocess

import pytest

from compiler_opt.clang import tools
from compiler_opt.policy.directory import PolicyDirectory
from compiler_opt.testing import commands, light_install, released_data


@pytest.fixture
def data(tmp_path):
    return released_data.unpack(tmp_path)


def calls(program):
    """Each function's callees. Unlike its bytes, they outlast a patch release of clang."""
    objdump = tools.find("llvm-objdump", beside=tools.find("clang"))
    listing = subprocess.check_output([objdump, "--disassemble", program], text=True)
    names_and_code = re.split(r"^\w+ <(.*)>:$", listing, flags=re.MULTILINE)[1:]
    return {
        name: sorted(re.findall(r"(?:callq|jmp)\s+\w+ <([^+>]+)>", code))
        for name, code in zip(names_and_code[::2], names_and_code[1::2], strict=True)
    }


def build_with(data, output):
    """Through the light install's launcher."""
    policy = f"--policy_path={data / output}/saved_policy"
    folder, variables = data / released_data.POLICIES[output], light_install.environment()
    return released_data.build(folder, ["compiler-opt-cc", policy], variables)


def gain(report):
    fields = json.loads(report.read_text())
    return 1 - fields["policy"]["linked_bytes"] / fields["baseline"]["linked_bytes"]


@pytest.mark.light
@pytest.mark.parametrize("output", released_data.POLICIES)
def test_a_policy_gives_the_same_inlining_before_and_after_it_is_written_anew(data, output):
    released = calls(data / "programs" / output)
    assert released != calls(released_data.build(data / released_data.POLICIES[output]))
    assert calls(build_with(data, output)) == released
    policy = PolicyDirectory.in_output(data / output)
    policy.copy_from(policy)
    assert not list(data.glob(f"{output}/saved_policy/**/exceptions.json"))
    assert calls(build_with(data, output)) == released


@pytest.mark.light
@pytest.mark.parametrize("output", ["shrink", "shrink_lto"])
def test_a_corpus_is_measured_by_its_own_link(data, output):
    flags = f"--data_path={output}/corpus --policy_path={output}/saved_policy --output_dir=again"
    said = light_install.succeed(f"compiler-opt evaluate {flags}", cwd=data)
    assert "warning" not in said.stderr

    def contents(report):
        fields = json.loads(report.read_text())
        outcomes = {module["name"]: module["outcome"] for module in fields["modules"]}
        return [program["name"] for program in fields["programs"]], outcomes

    now, released = data / "again/report.json", data / output / "report.json"
    assert contents(now) == contents(released)
    assert gain(now) == pytest.approx(gain(released), abs=0.01)


@pytest.mark.light
@pytest.mark.parametrize("output", ["shrink", "shrink_lto"])
def test_shrink_goes_on_from_its_output_without_training_again(data, output):
    kind, released = released_data.POLICIES[output], gain(data / output / "report.json")
    released_data.build(data / kind)
    link = f"--link_command={' '.join(released_data.link_command(kind))}"
    line = f"compiler-opt shrink --input={kind} --output_dir={output} --time_budget=3"
    said = light_install.succeed(line, link, cwd=data)
    assert "Training" not in said.stderr and "warning" not in said.stderr
    assert gain(data / output / "report.json") > released - 0.01
    assert len(calls(build_with(data, output))) <= len(calls(data / "programs" / output))


def test_a_trace_gives_the_same_vocabulary(data):
    def vocabulary(folder):
        return {path.name: path.read_text() for path in folder.glob("*.buckets")}

    commands.succeed("generate_vocab", input=data / "trace", output_dir=data / "again")
    assert vocabulary(data / "again") == vocabulary(data / "vocab") != {}


@pytest.mark.parametrize(
    ("trainer", "flags", "resuming"),
    [
        ("train_locally", "--data_path=shrink/corpus --root_dir=ppo", "round 2"),
        ("es_trainer", "--train_corpora=shrink/corpus --output_path=es", "step 1"),
    ],
)
def test_a_trainer_resumes_from_its_checkpoint(data, trainer, flags, resuming):
    one_more = ["TrainingSettings.rounds=3", "EvolutionSettings.steps=2"]
    said = commands.succeed(trainer, *flags.split(), gin_bindings=one_more, cwd=data)
    assert f"Resuming after {resuming}" in said.stderr and "Cloning" not in said.stderr
    output = flags.rpartition("=")[2]
    assert "% smaller" in said.stdout and (data / output / "saved_policy/model.tflite").exists()
