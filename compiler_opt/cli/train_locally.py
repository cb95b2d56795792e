"""Trains a policy that makes the programs of a corpus link smaller. Repeat it to resume."""

from absl import flags

from compiler_opt.cli import common_flags, trainers
from compiler_opt.cli.command import Command
from compiler_opt.cli.terminal import Terminal
from compiler_opt.learn.trial_learner import TrialLearner


def main() -> None:
    command = Command("train_locally", __doc__)
    common_flags.define_root_dir(command)
    command.path("data_path", "The corpus.", required=True)
    common_flags.define_compiling(command)
    common_flags.define_budget(command, default="10m, or none if gin sets the rounds")
    command.run(_run)


def _run(options: flags.FlagValues) -> None:
    terminal = Terminal("train_locally")
    chosen = common_flags.configure(options, terminal)
    trainers.train(TrialLearner, options.data_path, options.root_dir, options, chosen, terminal)
