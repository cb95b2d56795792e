"""Our policies in real development-mode and release-mode compilers."""

import subprocess
from pathlib import Path

from compiler_opt.build.runner import CompilationRunner, Job, Record
from compiler_opt.clang.toolchain import ToolPaths, discover
from compiler_opt.corpus.corpus import load
from compiler_opt.corpus.flag_edits import FlagEdits
from compiler_opt.policy.directory import PolicyDirectory
from compiler_opt.policy.model import Heuristic
from compiler_opt.policy.policy import Rule
from compiler_opt.testing import commands

BUILD_CLANG = Path(__file__).parents[2] / "buildbot/build_clang.sh"


def test_the_three_modes_give_the_same_objects(
    manager, toolchain, corpus_dir, trace_file, tmp_path
):
    def build(mode, *policy):
        subprocess.run([BUILD_CLANG, mode, tmp_path / mode, *policy], check=True)
        return discover(manager, ToolPaths(str(tmp_path / mode / "bin/clang")))

    def compile_all(tools, policy, flags=()):
        record = Record.FEATURES | Record.DEFAULTS | Record.SYMBOLS
        modules = load(corpus_dir, FlagEdits(flags)).modules
        results = [
            CompilationRunner(manager, tools).compile(Job(m, policy and Rule(policy), record))
            for m in modules
        ]
        assert all(result.ok for result in results), results[0].problem
        decisions = [[column.tolist() for column in vars(r.decisions).values()] for r in results]
        return [result.object for result in results], decisions

    development = build("development")
    assert development.development
    assert compile_all(development, Heuristic()) == compile_all(toolchain, Heuristic())

    commands.succeed("train_bc", data_path=trace_file, root_dir=tmp_path / "cloning")
    commands.succeed(
        "train_locally",
        data_path=corpus_dir,
        root_dir=tmp_path / "ppo",
        clang_path=development.clang,
        gin_bindings="TrainingSettings.rounds=2",
    )
    plain, _ = compile_all(toolchain, None)
    for trainer in ("cloning", "ppo"):
        folder = tmp_path / trainer / "saved_policy"
        objects, decisions = compile_all(toolchain, PolicyDirectory(folder).model())
        assert compile_all(development, PolicyDirectory(folder).tflite()) == (objects, decisions)
        assert (objects != plain) == (trainer == "ppo")
    # Both trainers export in the same way, so one such build serves.
    release = build("release", folder)
    assert compile_all(release, None, ["-mllvm", "-enable-ml-inliner=release"])[0] == objects
    doctor = commands.succeed("compiler-opt doctor", clang_path=release.clang)
    assert "yes, it has a model built in" in doctor.stdout
