"""Trains a policy to repeat the decisions of a trace: a warm start for train_locally."""

import numpy as np
from absl import flags

from compiler_opt import extras
from compiler_opt.build import time_plan
from compiler_opt.cli import common_flags
from compiler_opt.cli.command import Command
from compiler_opt.cli.terminal import Terminal
from compiler_opt.errors import UserError
from compiler_opt.learn import best_policy, cloning
from compiler_opt.learn.evaluation import HISTORY
from compiler_opt.policy.directory import PolicyDirectory
from compiler_opt.process import atomic


def main() -> None:
    command = Command("train_bc", __doc__)
    common_flags.define_root_dir(command)
    command.define(flags.DEFINE_multi_string, "data_path", [], "Traces, or globs.", required=True)
    common_flags.define_gin(command)
    common_flags.define_budget(command, default="none")
    command.run(_run)


def _run(options: flags.FlagValues) -> None:
    extras.require("train", "train_bc")
    root, budget = options.root_dir, common_flags.budget(options, bounded_otherwise=True)
    with Terminal("train_bc") as terminal, atomic.exclusive(root):
        settings = common_flags.configure(options, terminal).settings
        best_policy.check_replaceable(root)
        if (root / HISTORY).exists():
            raise UserError(f"{root} is from another trainer. Choose a new --root_dir.")
        terminal.count_down(budget)
        terminal.stage("Reading the trace")
        from compiler_opt.export import trace
        from compiler_opt.export.model import export
        from compiler_opt.export.tensorboard import Curves

        data = trace.read(options.data_path, budget.part(time_plan.READING_SHARE).seconds)
        if data.hurried:
            terminal.say("Using a part of the trace. A larger --time_budget takes more.")
        terminal.stage("Cloning")
        rng, left = np.random.default_rng(options.seed), budget.remaining()
        with Curves(root) as curves:
            for done in cloning.passes(data.names, data.features, data.decisions, settings, rng):
                curves.add(
                    done.steps, {"loss/cloning": done.loss, "agreement": 100 * done.agreement}
                )
                terminal.advance(done.steps, settings.cloning.steps)
                left, spent = budget.remaining(), left - budget.remaining()
                if left < spent + time_plan.EXPORT_SECONDS:
                    break
        folder = PolicyDirectory.in_output(root)
        folder.write(done.network, export=export)
    print(f"{folder} repeats {done.agreement:.2%} of the {len(data.decisions):,} decisions.")
