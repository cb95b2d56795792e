"""Shows which features a policy attends to, as Shapley values over the decisions of a trace."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from absl import flags

from compiler_opt import extras
from compiler_opt.clang.channel import DEFAULT
from compiler_opt.cli import common_flags
from compiler_opt.cli.command import Command
from compiler_opt.cli.terminal import Terminal
from compiler_opt.errors import UserError
from compiler_opt.policy.directory import PolicyDirectory
from compiler_opt.process import atomic
from compiler_opt.report import importance_plot, outputs
from compiler_opt.report.importance import Importance, explain

_RANKED = 10
_BAR_WIDTH = 30


def main(arguments: Sequence[str] | None = None) -> None:
    command = Command("feature_importance", __doc__)
    text = "A trace from generate_default_trace, or a glob. Can be repeated."
    command.define(flags.DEFINE_multi_string, "data_path", [], text, required=True)
    command.path("model_path", "The policy directory.", required=True)
    command.path("output_file", "The JSON file to write.")
    command.path("plot_file", "The plot: .png, .svg or .pdf. Default: a PNG beside the JSON.")
    text = "How many decisions to explain, drawn at random."
    command.define(flags.DEFINE_integer, "num_examples", 300, text, lower_bound=1)
    command.define(flags.DEFINE_integer, "seed", 0, "Seeds all random choices.", lower_bound=0)
    common_flags.define_gin(command)
    command.run(_run, arguments)


def _plot_file(options: flags.FlagValues) -> Path | None:
    output, plot = options.output_file, options.plot_file
    if output and output.is_dir():
        raise flags.Error(f"--output_file={output} is a folder. Give a file in it.")
    # Nothing belongs beside a device such as /dev/stdout.
    if output and not plot and not output.absolute().is_relative_to("/dev"):
        plot = output.with_suffix(".png")
    if plot and plot.suffix.lower() not in importance_plot.FORMATS:
        raise flags.Error(f"--plot_file={plot} must end in {', '.join(importance_plot.FORMATS)}")
    if plot and output and plot.resolve() == output.resolve():
        raise flags.Error(f"the plot would overwrite {output}. End --output_file in .json.")
    if plot and not options.plot_file:
        outputs.check_plot_replaceable(plot)
    return plot


def _run(options: flags.FlagValues) -> None:
    extras.require("train", "feature_importance")
    plot_file, folder = _plot_file(options), PolicyDirectory(options.model_path)
    with Terminal("feature_importance") as terminal:
        common_flags.configure(options, terminal)
        policy = folder.model()
        if folder.is_tuned:
            terminal.warn(f"{folder} is tuned. This explains its model, without the exceptions.")
        terminal.stage("Reading the trace")
        from compiler_opt.export import trace

        recorded = trace.read(options.data_path)
        names, features = recorded.names, recorded.features
        if DEFAULT in policy.inputs and recorded.defaults is not None:
            names, features = (*names, DEFAULT), np.column_stack([features, recorded.defaults])
        if missing := [name for name in policy.inputs if name not in names]:
            raise UserError(
                f"{folder} reads features that the trace lacks: {', '.join(missing)}.\n"
                "  Run generate_default_trace with the clang that the policy was trained with."
            )
        terminal.stage("Explaining")
        rng = np.random.default_rng(options.seed)
        examples = features[rng.permutation(len(features))[: options.num_examples]]
        importance = explain(policy, names, examples, rng, terminal.advance)
    _print_ranking(importance, len(features))
    if options.output_file:
        atomic.write(options.output_file, importance.to_json())
        print(f"Wrote {options.output_file}")
    if plot_file:
        importance_plot.write(importance, plot_file)
        print(f"Wrote {plot_file}")


def _print_ranking(importance: Importance, available: int) -> None:
    scope = f"the policy's {importance.explained}, over {len(importance.data):,}"
    scope += f" of {available:,} call sites"
    if not (ranking := importance.ranking()[:_RANKED]):
        print(f"No feature moves {scope}.")
        return
    print(f"Mean effect on {scope}:")
    width = max(len(name) for name, _ in ranking)
    for name, mean in ranking:
        bar = "#" * round(_BAR_WIDTH * mean / ranking[0][1])
        print(f"  {name:{width}}  {mean:.3f}  {bar}".rstrip())
