"""Makes a build smaller: extracts its modules, trains, tunes and evaluates.

The build needs no special flags and is not changed. Run it again to go on, also after edits.
"""

import shlex
import shutil
import sysconfig
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from absl import flags

from compiler_opt.build.time_plan import Budget
from compiler_opt.build.user_corpus import BuildFlags
from compiler_opt.cli import build_flags, common_flags, restriction_flags
from compiler_opt.cli.command import Command
from compiler_opt.cli.evaluate import print_report
from compiler_opt.cli.terminal import Terminal
from compiler_opt.report.build_lines import LAUNCHER
from compiler_opt.settings import PpoSettings
from compiler_opt.shrink import ShrinkRequest, shrink
from compiler_opt.tune.improve import Improved
from compiler_opt.tune.output import TuningOutput

_FLAGS_REPEATED = 3


def main(arguments: Sequence[str] | None = None) -> None:
    command = Command("compiler-opt shrink", __doc__)
    build_flags.define(command)
    command.path("output_dir", "Receives saved_policy/ and report.html.", required=True)
    text = "Spend up to a tenth of the time on what compiler-opt advise measures. --noadvise: none."
    command.define(flags.DEFINE_bool, "advise", True, text)
    restriction_flags.define(command)
    common_flags.define_compiling(command)
    common_flags.define_budget(command, default="10m, or what a large build needs")
    command.run(_run, arguments)


def _run(options: flags.FlagValues) -> None:
    given, budget = build_flags.read(options), common_flags.budget(options)
    report, improved = run(options, given, options.output_dir, budget, options.advise)
    print_report(report)
    for note in report["notes"]:
        print(note)
    if measured := [each for each in report["free_bytes"] if each["bytes"]][:_FLAGS_REPEATED]:
        print("\nFlags would save more. If you add any, run shrink again into a new folder:")
        for each in measured:
            print(f"  {each['bytes']:,} bytes: {each['advice']}")
    print(f"\nReport: {options.output_dir / 'report.html'}\n")
    if not report["recommended"]:
        print(_why_not(report, improved, budget))
        return
    for what, line in report["build_steps"]:
        print(f"{what}\n  {line}")
    if not shutil.which(LAUNCHER):
        folder = shlex.quote(sysconfig.get_path("scripts"))
        print(f"The build needs {LAUNCHER} on its PATH:\n  export PATH={folder}:$PATH")


def _why_not(report: dict[str, Any], improved: Improved, budget: Budget) -> str:
    more_time = common_flags.more_time(improved.build_seconds, budget)
    if report["is_sample"]:
        what = "the search" if improved.out_of_time else "the whole program was checked"
        return f"Time ran out before {what}, so leave your build as it is. {more_time}"
    if report["problems"]:
        return f"Leave your build as it is: {report['problems'][0]}."
    if improved.out_of_time:
        return f"Time ran out before the search. {more_time}"
    return "Nothing was gained, so leave your build as it is."


def run(
    options: flags.FlagValues, build: BuildFlags, output: Path, budget: Budget, advise: bool
) -> tuple[dict[str, Any], Improved]:
    restrictions = restriction_flags.read(options)
    with Terminal("shrink") as terminal:
        chosen = common_flags.configure(options, terminal)
        if chosen.settings.ppo != PpoSettings():
            terminal.warn("PpoSettings have no effect, because shrink learns by cloning alone")
        compiling = common_flags.compile_options(options, chosen)
        request = ShrinkRequest(
            build,
            TuningOutput(output),
            compiling,
            restrictions,
            chosen.settings,
            options.seed,
            advise,
        )
        terminal.count_down(budget)
        return shrink(request, budget, terminal, terminal.history)
