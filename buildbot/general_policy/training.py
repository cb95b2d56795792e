"""Trains the general policy's network on the C++ packages. A stopped run goes on where it was."""

import math
from pathlib import Path

import numpy as np

from buildbot.benchmark.workbench import COMPILE_SECONDS, Workbench
from buildbot.general_policy import agreement
from compiler_opt.build.executor import Executor
from compiler_opt.build.runner import Job, Record
from compiler_opt.corpus.corpus import load
from compiler_opt.errors import UserError
from compiler_opt.learn import evaluation, update
from compiler_opt.learn.checkpoint import Checkpoint
from compiler_opt.learn.labels import Labels
from compiler_opt.policy import sites
from compiler_opt.policy.network import Network
from compiler_opt.policy.policy import Rule


def collect_labels(bench: Workbench, corpus: Path, root: Path, seconds: float, seed: int) -> None:
    """They are in the checkpoint of `train_locally`. Its own policy is not used."""
    arguments = [f"--data_path={corpus}", f"--root_dir={root}", f"--time_budget={seconds}"]
    arguments += [f"--seed={seed}", *bench.compiling_flags()]
    # Whole packages are held out instead.
    arguments += ["--gin_bindings=TrainingSettings.held_out_fraction=0"]
    printed = bench.manager.run(bench.command("train_locally", *arguments), math.inf, stderr=2)
    print(printed.decode())


def network(bench: Workbench, corpus: Path, root: Path, seed: int) -> Network:
    names = bench.toolchain.features
    if not (checkpoint := Checkpoint.read(root, names)):
        raise UserError(f"{root} has no labels yet. Give a longer --time_budget.")
    packages = findings(bench, corpus, root, checkpoint)
    return agreement.network(names, checkpoint.anchor, packages, np.random.default_rng(seed))


def findings(
    bench: Workbench, corpus: Path, root: Path, checkpoint: Checkpoint
) -> list[update.Findings]:
    """Each package's labels, and the call sites that it has under the trained network."""
    results, found = {each.name: each for each in evaluation.read_latest(root)}, []
    with Executor(bench.manager, bench.toolchain, bench.cores, COMPILE_SECONDS) as executor:
        rule = Rule(checkpoint.current)
        started = {
            program.name: executor.submit([Job(m, rule, Record.FEATURES) for m in program.modules])
            for program in load(corpus).programs
            if f"{program.name}/identity" in checkpoint.arrays and program.name in results
        }
        for name, futures in started.items():
            features = np.concatenate([each.result().decisions.features for each in futures])
            keys = sites.keys(bench.toolchain.features, features)[:, sites.KeyLevel.EXACT]
            distinct = features[np.unique(keys, return_index=True)[1]]
            labels = Labels.from_arrays(checkpoint.arrays, f"{name}/")
            emphasis = update.emphasis(results[name].baseline_bytes, results[name].gain)
            found.append(update.Findings(labels, len(labels), distinct, emphasis=emphasis))
    return found
