"""Searches one program for call sites where a policy, or the heuristic, is wrong.

A change stays only if the link gets smaller. Repeat the command to go on.
"""

from collections.abc import Sequence
from pathlib import Path

from absl import flags

from compiler_opt.cli import hands_off, session
from compiler_opt.cli.command import Command
from compiler_opt.cli.evaluate import change, print_left_alone
from compiler_opt.cli.terminal import Terminal
from compiler_opt.policy import link_policy
from compiler_opt.policy.exceptions import Exceptions
from compiler_opt.process import atomic
from compiler_opt.tune import outputs, plan
from compiler_opt.tune.stage import Stage
from compiler_opt.tune.tuner import Tuned, Tuner


def main(arguments: Sequence[str] | None = None) -> None:
    command = Command("compiler-opt tune", __doc__)
    command.path("data_path", "The corpus.", required=True)
    command.path("policy_path", "The policy to start from. Without one, the heuristic.")
    command.path("output_dir", "Receives saved_policy/.", required=True)
    hands_off.define(command)
    session.define_compiling(command)
    session.define_budget(command)
    command.run(_run, arguments)


def _run(options: flags.FlagValues) -> None:
    hands_off.check(options)
    budget = session.budget(options)
    with Terminal("tune") as terminal:
        chosen = session.configure(options, terminal)
        terminal.count_down(budget)
        with (
            session.compiling(options, chosen, options.data_path, terminal) as (pool, corpus),
            atomic.exclusive(options.output_dir),
        ):
            outputs.check_replaceable(options.output_dir, trains=False)

            def tune(stage: Stage) -> Tuned:
                model = options.policy_path
                if model and stage.in_link:
                    model = Path(link_policy.folder_of(str(model), stage.scope) or model)
                tuner = Tuner(pool, stage, options.seed)
                return tuner.run(stage.baseline(pool), model, chosen.learning)

            whole = Stage(corpus, options.output_dir, budget, terminal)
            whole = hands_off.applied(whole, options, options.policy_path, terminal)
            improved = plan.improve(pool, whole, tune, plan.extent_for(options.output_dir))
    print("Linked size with the heuristic -> tuned:")
    for name, sizes in improved.sizes.items():
        print(f"  {name}: {change(*sizes)}")
    for note in improved.notes:
        print(note)
    found = Exceptions.read(options.output_dir / "saved_policy")
    base = "the policy" if found.use_model else "the heuristic"
    print(f"{options.output_dir / 'saved_policy'} has {len(found.sites):,} exceptions to {base}.")
    if count := len(found.heuristic_modules):
        print(f"Modules in which the heuristic takes the model's place: {count}")
    print_left_alone(improved.left_alone)
    more_time = session.more_time(improved.seconds_needed, budget)
    if improved.is_sample:
        print(f"Check the whole program with compiler-opt evaluate before you use it. {more_time}")
    elif improved.out_of_time:
        print(f"Time ran out before the search. {more_time}")
