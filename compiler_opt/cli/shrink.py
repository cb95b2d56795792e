"""Makes a build smaller: extracts its modules, trains, tunes and evaluates.

The build needs no special flags and is not changed. Run it again to go on, also after edits.
"""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from absl import flags

from compiler_opt import atomic
from compiler_opt.cli import session
from compiler_opt.cli.command import Command
from compiler_opt.cli.configuration import Configuration
from compiler_opt.cli.evaluate import print_report
from compiler_opt.cli.terminal import Terminal
from compiler_opt.corpus import free_bytes, links
from compiler_opt.corpus.build import read_build
from compiler_opt.corpus.corpus import load
from compiler_opt.corpus.extract import extract
from compiler_opt.corpus.outcome import summarize
from compiler_opt.process.cancellation import CancellationManager
from compiler_opt.report.evaluate import Background, evaluate
from compiler_opt.report.objects import check_replaceable
from compiler_opt.rollout.deployed import Deployed
from compiler_opt.rollout.watch import Budget
from compiler_opt.tune.shrink import shrink


def main(arguments: Sequence[str] | None = None) -> None:
    command = Command("compiler-opt shrink", __doc__)
    command.path("input", "A build folder, or its compile_commands.json.", required=True)
    command.path("output_dir", "Receives saved_policy/ and report.html.", required=True)
    text = "A program or library whose link is the measure. By default, all but tests and examples."
    command.define(flags.DEFINE_multi_string, "link_target", [], text)
    text = "A link command to measure by, as typed in the build folder."
    command.define(flags.DEFINE_multi_string, "link_command", [], text)
    text = "Measure by the standard link of all objects, not by the build's own."
    command.define(flags.DEFINE_bool, "standard_link", False, text)
    session.define_compiling(command)
    session.define_budget(command)
    command.run(_run, arguments)


def _run(options: flags.FlagValues) -> None:
    if options.standard_link and (options.link_target or options.link_command):
        raise flags.Error("--standard_link leaves no use for --link_target or --link_command")
    request = Request(
        options.input,
        options.output_dir,
        options.link_target,
        options.link_command,
        options.standard_link,
    )
    report = run(request, options, session.budget(options))
    print_report(report)
    for note in report["notes"]:
        print(note)
    if report["free_bytes"]:
        print("\nApart from that gain:")
        for each in report["free_bytes"]:
            print(f"  {each['advice']}" + (f" ({each['bytes']:,} bytes)" if each["bytes"] else ""))
    print(f"\nReport: {options.output_dir / 'report.html'}\n\nAdd one line to your build:")
    for system, line in report["build_lines"].items():
        print(f"  {system + ':':7}{line}")


@dataclasses.dataclass(frozen=True)
class Request:
    build: Path
    output: Path
    link_targets: Sequence[str] = ()
    link_commands: Sequence[str] = ()
    standard_link: bool = False


def run(request: Request, options: flags.FlagValues, budget: Budget) -> dict[str, Any]:
    """Returns the report. `options` are the flags of `session.define_compiling`, and the seed."""
    output = request.output
    with Terminal("shrink") as terminal:
        chosen = session.configure(options, terminal)
        terminal.count_down(budget)
        with atomic.exclusive(output):
            check_replaceable(output / "objects")
            notes = _extract(request, chosen, options.num_workers, terminal)
            with session.compiling(options, chosen, output / "corpus") as (pool, corpus):
                tuned = shrink(
                    pool, corpus, output, chosen.learning, options.seed, budget, terminal
                )
                objects = {each.module.name: each.object for each in tuned.baseline.compiles}
                free = [
                    (str(dataclasses.replace(saving, bytes=None)), saving.bytes)
                    for saving in free_bytes.find(corpus, pool.manager, pool.toolchain, objects)
                ]
                folder = output / "saved_policy"
                policy = Deployed.load(folder, pool.toolchain.features)
                background = Background(folder, terminal.history, free, notes)
                return evaluate(pool, corpus, policy, output, terminal, background)


def _extract(
    request: Request, chosen: Configuration, workers: int, terminal: Terminal
) -> list[str]:
    """Returns the sentences that say which link is the measure."""
    build = read_build(request.build)
    corpus = request.output / "corpus"
    with CancellationManager() as manager:
        manager.follow_job_control()
        terminal.stage("Extracting")
        results = extract(build, corpus, manager, workers, progress=terminal.advance)
        if not all(result.outcome.gave_module for result in results):
            terminal.say(summarize(results))
        if request.standard_link:
            return ["Measuring by the standard link, as asked."]
        toolchain = session.check_clang(manager, chosen.tools, load(corpus, links=False))
        folder = request.build if request.build.is_dir() else request.build.parent
        given = [links.Given(command, folder.absolute()) for command in request.link_commands]
        notes = links.learn(
            build, results, corpus, manager, toolchain, given, request.link_targets, workers
        )
    terminal.say(notes[0])
    return notes
