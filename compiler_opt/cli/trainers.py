"""What `train_locally` and `es_trainer` do alike."""

import importlib
from pathlib import Path

from absl import flags

from compiler_opt import extras
from compiler_opt.build.baseline import build_baseline
from compiler_opt.build.compile_options import open_corpus
from compiler_opt.cli import common_flags
from compiler_opt.cli.configuration import Configuration
from compiler_opt.cli.evaluate import change
from compiler_opt.cli.terminal import Terminal
from compiler_opt.learn import best_policy
from compiler_opt.learn.evaluation import KEPT, Evaluation
from compiler_opt.learn.learner import Learner
from compiler_opt.learn.training import Training, TrainingRun
from compiler_opt.policy.directory import PolicyDirectory
from compiler_opt.process import atomic


def train(
    kind: type[Learner],
    corpus_path: Path,
    root: Path,
    options: flags.FlagValues,
    chosen: Configuration,
    terminal: Terminal,
) -> None:
    extras.require("train", terminal.command)
    budget = common_flags.budget(options, kind.limit_in(chosen.settings) is not None)
    terminal.count_down(budget)
    compiling = common_flags.compile_options(options, chosen)
    with (
        terminal,
        open_corpus(corpus_path, compiling, terminal) as (builder, corpus),
        atomic.exclusive(root),
    ):
        best_policy.check_replaceable(root)
        sample_time = budget.part(kind.sample_share)
        baseline = builder.threads.submit(build_baseline, builder, corpus, terminal, sample_time)
        importlib.import_module("compiler_opt.export.model")  # TensorFlow loads while clang works.
        learner = kind(builder, chosen.settings, options.seed)
        run = TrainingRun(
            root, chosen.settings, options.seed, budget, terminal, whole_corpus=corpus
        )
        with Training(builder, baseline.result(), learner, run) as training:
            best = training.run()
    _print(best, training.best.directory)


def _print(best: Evaluation, folder: PolicyDirectory) -> None:
    subject = "Linked size of the sampled modules" if best.sampled else "Linked size"
    print(f"{subject} with the heuristic -> with the policy:")
    for program in best.programs:
        print(f"  {program.name}: {change(program.baseline_bytes, program.policy_bytes)}")
        if program.held_out_modules:
            sizes = change(program.held_out_baseline_bytes, program.held_out_policy_bytes)
            print(f"    {program.held_out_modules} held-out modules, linked alone: {sizes}")
    if not any(program.held_out_modules for program in best.programs):
        print("No module was held out, so this says nothing about other code.")
    if best.is_start == KEPT:
        print(f"{folder} stays as it was, since this run measured too few modules to replace it.")
    elif best.is_start:
        print(f"Training found nothing better, so {folder} is {best.is_start}.")
    else:
        print(f"{folder} is the best policy found.")
