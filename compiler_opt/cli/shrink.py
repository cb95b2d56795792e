"""Makes a build smaller: extracts its modules, trains, tunes and evaluates.

The build needs no special flags and is not changed. Run it again to go on, also after edits.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from absl import flags

from compiler_opt.build.time_plan import Budget
from compiler_opt.cli import common_flags, restriction_flags
from compiler_opt.cli.command import Command
from compiler_opt.cli.evaluate import print_report
from compiler_opt.cli.terminal import Terminal
from compiler_opt.settings import PpoSettings
from compiler_opt.shrink import ShrinkRequest, shrink
from compiler_opt.tune.improve import Improved
from compiler_opt.tune.output import TuningOutput


def main(arguments: Sequence[str] | None = None) -> None:
    command = Command("compiler-opt shrink", __doc__)
    command.path("input", "A build folder, or its compile_commands.json.", required=True)
    command.path("output_dir", "Receives saved_policy/ and report.html.", required=True)
    text = "A program or library whose link is the measure. By default, all but tests and examples."
    command.define(flags.DEFINE_multi_string, "link_target", [], text)
    text = "A link command to measure by, as typed in the build folder."
    command.define(flags.DEFINE_multi_string, "link_command", [], text)
    text = "The make command of the build, as typed in its folder. By default, it is worked out."
    command.define(flags.DEFINE_string, "make_command", "", text)
    text = "Measure by the standard link of all objects, not by the build's own."
    command.define(flags.DEFINE_bool, "standard_link", False, text)
    restriction_flags.define(command)
    common_flags.define_compiling(command)
    common_flags.define_budget(command, default="10m, or what a large build needs")
    command.run(_run, arguments)


def _run(options: flags.FlagValues) -> None:
    if options.standard_link and (options.link_target or options.link_command):
        raise flags.Error("--standard_link leaves no use for --link_target or --link_command")
    budget = common_flags.budget(options)
    report, improved = run(
        options,
        options.input,
        options.output_dir,
        budget,
        link_targets=options.link_target,
        link_commands=options.link_command,
        standard_link=options.standard_link,
        make_command=options.make_command,
    )
    print_report(report)
    for note in report["notes"]:
        print(note)
    if report["free_bytes"]:
        print("\nApart from that gain. If you follow this, run shrink again into a new folder:")
        for each in report["free_bytes"]:
            print(f"  {each['advice']}" + (f" ({each['bytes']:,} bytes)" if each["bytes"] else ""))
    print(f"\nReport: {options.output_dir / 'report.html'}\n")
    lines, system = report["build_lines"], report["build_system"]
    if not report["recommended"]:
        print(_why_not(report, improved, budget))
    elif system:
        print(f"Add one line to your build:\n  {system + ':':7}{lines[system]}")
        print(f"Then rebuild:\n  {report['rebuild']}")
    else:
        print("Add one line to your build. Keep your own flags beside it, and rebuild from clean:")
        for system, line in lines.items():
            print(f"  {system + ':':7}{line}")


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
    options: flags.FlagValues, build: Path, output: Path, budget: Budget, **link: Any
) -> tuple[dict[str, Any], Improved]:
    """`link` has the fields of `ShrinkRequest` that say which link is the measure."""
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
            **link,
        )
        terminal.count_down(budget)
        return shrink(request, budget, terminal, terminal.history)
