"""Writes the quantiles of each feature of a trace, which shape the network's inputs."""

import numpy as np
from absl import flags

from compiler_opt import extras
from compiler_opt.clang.channel import DEFAULT
from compiler_opt.cli import common_flags
from compiler_opt.cli.command import Command
from compiler_opt.cli.terminal import Terminal
from compiler_opt.errors import UserError
from compiler_opt.policy import vocabulary
from compiler_opt.process import atomic


def main() -> None:
    command = Command("generate_vocab", __doc__)
    command.define(flags.DEFINE_string, "input", None, "A trace, or a glob.", required=True)
    command.path("output_dir", "Receives a .buckets file per feature.", required=True)
    text = "The share of the decisions to use."
    command.define(flags.DEFINE_float, "sampling_fraction", 1, text, lower_bound=0, upper_bound=1)
    text = "Quantiles per feature."
    command.define(
        flags.DEFINE_integer, "num_buckets", 1000, text, lower_bound=2, upper_bound=10**6
    )
    command.define(flags.DEFINE_integer, "parallelism", None, "Accepted; one process is enough.")
    common_flags.define_gin(command)
    command.run(_run)


def _run(options: flags.FlagValues) -> None:
    extras.require("train", "generate_vocab")
    common_flags.configure(options, Terminal("generate_vocab"))
    with atomic.exclusive(options.output_dir):
        _write(options)


def _write(options: flags.FlagValues) -> None:
    from compiler_opt.export import trace

    data = trace.read([options.input])
    total = len(data.decisions)
    rows = np.random.default_rng(0).permutation(total)[: int(options.sampling_fraction * total)]
    if not len(rows):
        raise UserError(f"--sampling_fraction leaves none of the {total} decisions. Raise it.")
    quantiles = vocabulary.from_features(data.names, data.features[rows], options.num_buckets)
    if data.defaults is not None:
        quantiles |= vocabulary.from_features(
            [DEFAULT], data.defaults[rows, None], options.num_buckets
        )
    vocabulary.write(options.output_dir, quantiles)
    print(f"Wrote {len(quantiles)} features from {len(rows):,} decisions to {options.output_dir}")
