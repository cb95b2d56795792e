"""Trains a policy by evolution strategies, from linked sizes alone. Repeat it to resume."""

import dataclasses
from collections.abc import Callable
from typing import Any

from absl import flags

from compiler_opt.cli import common_flags, trainers
from compiler_opt.cli.command import Command
from compiler_opt.cli.terminal import Terminal
from compiler_opt.learn.es_learner import EsLearner
from compiler_opt.policy.directory import PolicyDirectory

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
    common_flags.define_compiling(command)
    common_flags.define_budget(command, default="10m, or none if gin sets the steps")
    for name, (define, reason) in _WITHOUT_EFFECT.items():
        command.define(define, name, None, f"No effect: {reason}.")
    command.run(_run)


def _run(options: flags.FlagValues) -> None:
    terminal = Terminal("es_trainer")
    chosen = common_flags.configure(options, terminal)
    for name, (_, reason) in _WITHOUT_EFFECT.items():
        if options[name].present:
            terminal.warn(f"no effect, because {reason}: --{name}")
    if start := options.pretrained_policy_path:
        PolicyDirectory(start).model()  # Fails now, not after the first build.
        training = dataclasses.replace(chosen.settings.training, warmstart_policy_dir=str(start))
        settings = dataclasses.replace(chosen.settings, training=training)
        chosen = dataclasses.replace(chosen, settings=settings)
    trainers.train(EsLearner, options.train_corpora, options.output_path, options, chosen, terminal)
