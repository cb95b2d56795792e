"""Trains one policy on many Debian packages, and measures it on others. Repeat it to resume."""

import math
import sys
from pathlib import Path

from absl import flags

from buildbot.benchmark import tables
from buildbot.benchmark.workbench import Workbench
from buildbot.general_policy import corpora, packages
from compiler_opt.clang import toolchain
from compiler_opt.cli import common_flags
from compiler_opt.cli.command import Command
from compiler_opt.corpus.combine import combine
from compiler_opt.policy.directory import PolicyDirectory
from compiler_opt.process import atomic
from compiler_opt.process.cancellation import CancellationManager


def main() -> None:
    command = Command("python -m buildbot.general_policy", __doc__)
    command.path("work_dir", "Holds sources, corpora and the policy.", required=True)
    text = "The most modules to train on per package. It holds once a corpus has been made."
    command.define(flags.DEFINE_integer, "modules", 10, text, lower_bound=1)
    text = "Do not train. Measure the test packages, which is to be done only once."
    command.define(flags.DEFINE_bool, "test", False, text)
    command.define(flags.DEFINE_string, "clang_path", None, "The compiler. Found by itself.")
    command.num_workers()
    common_flags.define_budget(command, default="2h, for the training alone")
    command.run(_run)


def _run(options: flags.FlagValues) -> None:
    with CancellationManager() as manager, atomic.exclusive(options.work_dir):
        found = toolchain.discover(manager, toolchain.ToolPaths(options.clang_path))
        bench = Workbench(options.work_dir, manager, found, options.num_workers)
        if not options.test:
            _train(bench, options.modules, options.time_budget or 7200, options.seed)
        print(_gains(bench, "test" if options.test else "validation"))


def _train(bench: Workbench, modules: int, seconds: float, seed: int) -> None:
    corpus = bench.folder / "corpora" / "training"
    for package in packages.TRAINING:
        print(f"Preparing {package.name}", file=sys.stderr)
        corpora.make(bench, package, corpus / package.name, modules)
    combine(corpus)
    arguments = [f"--data_path={corpus}", f"--root_dir={bench.folder / 'model'}"]
    arguments += [f"--time_budget={seconds}", f"--seed={seed}", *bench.compiling_flags()]
    # Whole packages are held out instead.
    arguments += ["--gin_bindings=TrainingSettings.held_out_fraction=0"]
    printed = bench.manager.run(bench.command("train_locally", *arguments), math.inf, stderr=2)
    print(printed.decode())


def _gains(bench: Workbench, group: str) -> str:
    policy = PolicyDirectory.in_output(bench.folder / "model")
    label, rows = f"policy-{policy.model_digest().hex()}", []
    for package in packages.TEST if group == "test" else packages.VALIDATION:
        name = package.name
        corpora.make(bench, package, bench.folder / "corpora" / name)
        gain = bench.gains(bench.reference(label, [name], Path(policy)))[name]
        rows.append([name, f"{bench.baseline([name])[name]:,}", tables.spread([gain])])
    return tables.markdown(f"The {group} packages, unseen", ["", "-Oz", "% smaller"], rows)


if __name__ == "__main__":
    main()
