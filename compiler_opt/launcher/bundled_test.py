"""The policy in the package, through the launcher and through the commands."""

import json
import shutil
from pathlib import Path

import pytest

from compiler_opt.build.runner import CompilationRunner, Job
from compiler_opt.clang.toolchain import ToolPaths, discover
from compiler_opt.corpus.corpus import load
from compiler_opt.policy.directory import PolicyDirectory
from compiler_opt.testing import commands, loops, projects


def test_it_is_two_files_of_under_a_megabyte():
    sizes = [each.stat().st_size for each in Path(PolicyDirectory.bundled()).iterdir()]
    assert len(sizes) == 2 and sum(sizes) < 1e6


@pytest.mark.parametrize("clang", ["clang", "clang-19"])
def test_the_launcher_gives_the_objects_that_were_measured(project, manager, tmp_path, clang):
    toolchain = discover(manager, ToolPaths(clang=shutil.which(clang)))
    policy = PolicyDirectory.bundled().load(toolchain.features)
    texts = {
        "m1.cc": projects.mostly_inline(1),
        "m2.cc": projects.source(2),
        "loops.c": loops.sources()["loops0.c"],
    }
    for module in load(projects.corpus(tmp_path, texts, clang=toolchain.clang)).modules:
        compiled = CompilationRunner(manager, toolchain).compile(Job.under(policy, module))
        flags = f"{' '.join(projects.FLAGS)} -c {Path(module.source).name}"
        start = f"cd {tmp_path}/build; compiler-opt-cc {clang} {flags} -o {project.folder}/ours.o"
        assert not project.succeed(f"{start}; {clang} {flags} -o {project.folder}/plain.o").stderr
        assert project.read("ours.o") == compiled.object
        assert module.name != "m1.cc.o" or compiled.object != project.read("plain.o")
        # Clang 19 lacks one of the options, and the others alone can make C larger.
        assert bool(compiled.choices) == (clang == "clang")


def test_c_and_c_like_code_keep_the_heuristics_inlining(project):
    project.succeed("sed 's/^inline/static inline/' m1.cc > m1.c")
    (project.folder / "m2.cc").write_text(projects.mostly_inline(2))
    for source, is_alike in {"m1.c": True, "m1.cc": True, "m2.cc": False}.items():
        calls = f"clang -Oz -S -emit-llvm -o - {source} | grep -c call"
        ours, plain = (
            project.succeed(f"{each} {calls}").stdout for each in ("compiler-opt-cc", "")
        )
        assert (ours == plain) == is_alike
    policy = PolicyDirectory.bundled().load(PolicyDirectory.bundled().model().inputs)
    deciders = [policy.decider(name, "a.o") for name in ("a.c", "a.cpp", "a.m", "-")]
    assert deciders == ["heuristic", "model", "plain", "plain"]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("-O2", "not -O2"),
        ("-flto=thin", "builds without LTO"),
        ("-ffreestanding", "without -ffreestanding"),
        ("--target=thumbv7em-none-eabi", "not thumbv7em"),
    ],
)
def test_it_stays_out_of_builds_that_it_was_not_shown_to_help(project, flags, cause):
    said = project.succeed(f"compiler-opt-cc clang++ -Oz {flags} -c m1.cc").stderr
    assert cause in said and "bundled policy" in said and said.count("\n") == 1
    assert project.read("m1.o") == project.compile("clang++", flags)
    assert cause in project.fail(f"compiler-opt-cc --strict clang++ -Oz {flags} -c m1.cc")


def test_evaluate_measures_it_by_default(tmp_path):
    corpus = projects.corpus(tmp_path, {"m1.cc": projects.mostly_inline(1)})
    commands.succeed("compiler-opt evaluate", data_path=corpus, output_dir=tmp_path)
    report = json.loads((tmp_path / "report.json").read_text())
    assert report["recommended"] and "--policy_path" not in report["build_lines"]["Make"]
