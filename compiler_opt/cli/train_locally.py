"""Trains a policy that makes the programs of a corpus link smaller. Repeat it to resume."""

from absl import flags

from compiler_opt.build.baseline import Baseline
from compiler_opt.cli import session
from compiler_opt.cli.command import Command
from compiler_opt.cli.summary import print_standing
from compiler_opt.cli.terminal import Terminal
from compiler_opt.learn import outputs
from compiler_opt.process import atomic


def main() -> None:
    command = Command("train_locally", __doc__)
    session.define_root_dir(command)
    command.path("data_path", "The corpus.", required=True)
    session.define_compiling(command)
    session.define_budget(command, default="10m, or none if gin sets the rounds")
    command.run(_run)


def _run(options: flags.FlagValues) -> None:
    with Terminal("train_locally") as terminal:
        chosen = session.configure(options, terminal)
        budget = session.budget(options, chosen.learning.training.rounds is not None)
        terminal.count_down(budget)
        with (
            session.compiling(options, chosen, options.data_path, terminal) as (pool, corpus),
            atomic.exclusive(options.root_dir),
        ):
            outputs.check_replaceable(options.root_dir)
            baseline = Baseline(pool, corpus, budget, terminal)
            from compiler_opt.learn.trainer import Trainer

            trainer = Trainer(
                pool, options.root_dir, chosen.learning, options.seed, budget, terminal
            )
            standing = trainer.run(baseline)
    print_standing(standing, options.root_dir / "saved_policy")
