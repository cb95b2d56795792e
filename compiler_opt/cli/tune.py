"""Searches one program for better inlining, and for passes, options and register orders.

A change stays only if the link gets smaller. Repeat the command to go on.
"""

from collections.abc import Sequence

from absl import flags

from compiler_opt.build.compile_options import open_corpus
from compiler_opt.cli import common_flags, restriction_flags
from compiler_opt.cli.command import Command
from compiler_opt.cli.evaluate import change, print_left_alone
from compiler_opt.cli.terminal import Terminal
from compiler_opt.policy.directory import PolicyDirectory
from compiler_opt.process import atomic
from compiler_opt.tune.improve import improve
from compiler_opt.tune.output import TuningOutput
from compiler_opt.tune.stage import first_stage


def main(arguments: Sequence[str] | None = None) -> None:
    command = Command("compiler-opt tune", __doc__)
    command.path("data_path", "The corpus.", required=True)
    command.path("policy_path", "The policy to start from. Default: the bundled one.")
    command.path("output_dir", "Receives saved_policy/.", required=True)
    restriction_flags.define(command)
    common_flags.define_compiling(command)
    common_flags.define_budget(command)
    command.run(_run, arguments)


def _run(options: flags.FlagValues) -> None:
    restrictions, budget = restriction_flags.read(options), common_flags.budget(options)
    output = TuningOutput(options.output_dir)
    start = options.policy_path and PolicyDirectory(options.policy_path)
    with Terminal("tune") as terminal:
        chosen = common_flags.configure(options, terminal)
        terminal.count_down(budget)
        compiling = common_flags.compile_options(options, chosen)
        with (
            open_corpus(options.data_path, compiling, terminal) as (builder, corpus),
            atomic.exclusive(output.path),
        ):
            output.check_replaceable(trains=False)
            more = {"settings": chosen.settings, "seed": options.seed}
            stage = first_stage(corpus, output, budget, terminal, restrictions, start, **more)
            improved = improve(builder, stage, must_be_whole=output.was_tuned_whole())
    print("Linked size with the heuristic -> tuned:")
    for name, sizes in improved.sizes.items():
        print(f"  {name}: {change(*sizes)}")
    for note in (*improved.notes, *improved.saved_in_words):
        print(note)
    found = output.policy.exceptions()
    base = "the policy" if found.use_model else "the heuristic"
    print(f"{output.policy} has {len(found.sites):,} exceptions to {base}.")
    if count := len(found.heuristic_modules):
        print(f"Modules in which the heuristic takes the model's place: {count}")
    print_left_alone(improved.left_alone)
    more_time = common_flags.more_time(improved.build_seconds, budget)
    if not improved.is_checked:
        print(f"Check the whole program with compiler-opt evaluate before you use it. {more_time}")
    elif improved.out_of_time:
        print(f"Time ran out before the search. {more_time}")
