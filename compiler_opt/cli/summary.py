"""What a trainer prints when it ends."""

from pathlib import Path

from compiler_opt.cli.evaluate import change
from compiler_opt.learn.evaluation import KEPT, Evaluation


def print_standing(standing: Evaluation, folder: Path) -> None:
    subject = "Linked size of the sampled modules" if standing.sampled else "Linked size"
    print(f"{subject} with the heuristic -> with the policy:")
    for program in standing.programs:
        print(f"  {program.name}: {change(program.baseline_bytes, program.policy_bytes)}")
        if program.held_out_modules:
            sizes = change(program.held_out_baseline_bytes, program.held_out_policy_bytes)
            print(f"    {program.held_out_modules} held-out modules, linked alone: {sizes}")
    if not any(program.held_out_modules for program in standing.programs):
        print("No module was held out, so this says nothing about other code.")
    if standing.is_start == KEPT:
        print(f"{folder} stays as it was, since this run measured too few modules to replace it.")
    elif standing.is_start:
        print(f"Training found nothing better, so {folder} is {standing.is_start}.")
    else:
        print(f"{folder} is the best policy found.")
