"""Trains a policy to repeat the decisions of a trace: a warm start for train_locally."""

import numpy as np
from absl import flags

from compiler_opt.cli import session
from compiler_opt.cli.command import Command
from compiler_opt.cli.terminal import Terminal
from compiler_opt.errors import UserError
from compiler_opt.learn import outputs
from compiler_opt.learn.evaluation import HISTORY
from compiler_opt.process import atomic

_READING_SHARE = 0.3


def main() -> None:
    command = Command("train_bc", __doc__)
    session.define_root_dir(command)
    command.define(flags.DEFINE_multi_string, "data_path", [], "Traces, or globs.", required=True)
    session.define_gin(command)
    session.define_budget(command, default="none")
    command.run(_run)


def _run(options: flags.FlagValues) -> None:
    budget = session.budget(options, bounded_otherwise=True)
    with Terminal("train_bc") as terminal, atomic.exclusive(options.root_dir):
        settings = session.configure(options, terminal).learning
        outputs.check_replaceable(options.root_dir)
        if (options.root_dir / HISTORY).exists():
            raise UserError(f"{options.root_dir} is from another trainer. Choose a new --root_dir.")
        terminal.count_down(budget)
        terminal.stage("Reading the trace")
        from compiler_opt.export import trace
        from compiler_opt.export.tensorboard import Curves
        from compiler_opt.learn import cloning, export
        from compiler_opt.learn.agents import Agents

        folder = options.root_dir / "saved_policy"
        data = trace.read(options.data_path, _READING_SHARE * budget.remaining())
        if data.hurried:
            terminal.say("Using a part of the trace. A larger --time_budget takes more.")
        rng = np.random.default_rng(options.seed)
        agents = Agents(
            cloning.new_network(data.names, data.features, settings.network, rng), settings
        )
        terminal.stage("Cloning")
        with Curves(options.root_dir) as curves:
            examples = (data.names, data.features, data.decisions)
            before = budget.remaining()
            for stage in cloning.clone(agents, *examples, settings.cloning, rng):
                curves.add(
                    stage.step, {"loss/cloning": stage.loss, "agreement": 100 * stage.agreement}
                )
                terminal.advance(stage.step, settings.cloning.steps)
                before, spent = budget.remaining(), before - budget.remaining()
                if before < spent + export.SECONDS:
                    break
            export.export(agents.network(), folder, data.names, data.features)
    print(f"{folder} repeats {stage.agreement:.2%} of the {len(data.decisions):,} decisions.")
