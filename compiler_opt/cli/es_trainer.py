"""Trains a policy by evolution strategies, from linked sizes alone. Repeat it to resume."""

import dataclasses
from collections.abc import Callable
from typing import Any

from absl import flags

from compiler_opt.build.baseline import Baseline
from compiler_opt.build.progress import Budget
from compiler_opt.cli import session
from compiler_opt.cli.command import Command
from compiler_opt.cli.summary import print_standing
from compiler_opt.cli.terminal import Terminal
from compiler_opt.learn import outputs
from compiler_opt.policy import directory
from compiler_opt.process import atomic

# Evolution needs more builds than PPO, so it takes the sample that PPO would in less time.
_SAMPLE_SHARE = 0.5
_REGRESSION = "the gradient is a Monte Carlo estimate, not a regression"
_WITHOUT_EFFECT: dict[str, tuple[Callable[..., Any], str]] = {
    "request_deadline": (flags.DEFINE_float, "--compilation_timeout limits a compile"),
    "grad_reg_type": (flags.DEFINE_string, _REGRESSION),
    "grad_reg_alpha": (flags.DEFINE_float, _REGRESSION),
}


def main() -> None:
    command = Command("es_trainer", __doc__)
    command.path("train_corpora", "The corpus.", required=True)
    text = "Receives saved_policy/, the checkpoint and TensorBoard's curves."
    command.path("output_path", text, required=True)
    command.path("pretrained_policy_path", "A policy to start from, not the cloned heuristic.")
    session.define_compiling(command)
    session.define_budget(command, default="10m, or none if gin sets the steps")
    for name, (define, reason) in _WITHOUT_EFFECT.items():
        command.define(define, name, None, f"No effect: {reason}.")
    command.run(_run)


def _run(options: flags.FlagValues) -> None:
    root = options.output_path
    with Terminal("es_trainer") as terminal:
        chosen = session.configure(options, terminal)
        for name, (_, reason) in _WITHOUT_EFFECT.items():
            if options[name].present:
                terminal.warn(f"no effect, because {reason}: --{name}")
        settings = chosen.learning
        if start := options.pretrained_policy_path:
            directory.load(start)  # Fails now, not after the first build.
            training = dataclasses.replace(settings.training, warmstart_policy_dir=str(start))
            settings = dataclasses.replace(settings, training=training)
        budget = session.budget(options, settings.evolution.steps is not None)
        terminal.count_down(budget)
        with (
            session.compiling(options, chosen, options.train_corpora, terminal) as (pool, corpus),
            atomic.exclusive(root),
        ):
            outputs.check_replaceable(root)
            baseline = Baseline(pool, corpus, Budget(_SAMPLE_SHARE * budget.remaining()), terminal)
            from compiler_opt.learn.evolver import Evolver

            standing = Evolver(pool, root, settings, options.seed, budget, terminal).run(baseline)
    print_standing(standing, root / "saved_policy")
