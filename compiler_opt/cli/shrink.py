"""Makes a build smaller: extracts its modules, trains, tunes and evaluates.

The build needs no special flags and is not changed. Run it again to go on, also after edits.
"""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from absl import flags

from compiler_opt.build import lto_build
from compiler_opt.build.deployed import Deployed
from compiler_opt.build.progress import Budget
from compiler_opt.cli import hands_off, session
from compiler_opt.cli.command import Command
from compiler_opt.cli.configuration import Configuration
from compiler_opt.cli.evaluate import print_report
from compiler_opt.cli.terminal import Terminal
from compiler_opt.corpus import flag_advice, links
from compiler_opt.corpus.corpus import load
from compiler_opt.corpus.extract import ExtractOptions, extract
from compiler_opt.corpus.module_names import module_names
from compiler_opt.corpus.outcome import ExtractOutcome, summarize, tally
from compiler_opt.corpus.user_build import UserBuild, read_build
from compiler_opt.policy import link_policy
from compiler_opt.process import atomic
from compiler_opt.process.cancellation import CancellationManager
from compiler_opt.report.evaluate import Background, evaluate
from compiler_opt.report.outputs import check_replaceable
from compiler_opt.tune import outputs, plan
from compiler_opt.tune.shrink import shrink
from compiler_opt.tune.stage import Stage

# Extraction that would take more of the budget than this leaves too little for whole builds.
_MAX_EXTRACTION_SHARE = 0.5
# It then ends after this share, or these seconds.
_SAMPLE_EXTRACTION_SHARE = 0.15
_MIN_SECONDS = 5
# Without a budget, an extraction that will take longer than this is announced.
_LONG_SECONDS = 60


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
    hands_off.define(command)
    session.define_compiling(command)
    session.define_budget(command, default="10m, or what a large build needs")
    command.run(_run, arguments)


def _run(options: flags.FlagValues) -> None:
    if options.standard_link and (options.link_target or options.link_command):
        raise flags.Error("--standard_link leaves no use for --link_target or --link_command")
    hands_off.check(options)
    request = Request(
        options.input,
        options.output_dir,
        options.link_target,
        options.link_command,
        options.standard_link,
        options.make_command,
    )
    budget = session.budget(options)
    report, improved = run(request, options, budget)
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


def _why_not(report: dict[str, Any], improved: plan.Improved, budget: Budget) -> str:
    more_time = session.more_time(improved.seconds_needed, budget)
    if report["is_sample"]:
        what = "the search" if improved.out_of_time else "the whole program was checked"
        return f"Time ran out before {what}, so leave your build as it is. {more_time}"
    if report["problems"]:
        return f"Leave your build as it is: {report['problems'][0]}."
    if improved.out_of_time:
        return f"Time ran out before the search. {more_time}"
    return "Nothing was gained, so leave your build as it is."


@dataclasses.dataclass(frozen=True)
class Request:
    build: Path
    output: Path
    link_targets: Sequence[str] = ()
    link_commands: Sequence[str] = ()
    standard_link: bool = False
    make_command: str = ""


def run(
    request: Request, options: flags.FlagValues, budget: Budget
) -> tuple[dict[str, Any], plan.Improved]:
    """The report, and how it came about.

    `options` are the flags of `hands_off` and `session.define_compiling`, and the seed.
    """
    output = request.output
    with Terminal("shrink") as terminal:
        chosen = session.configure(options, terminal)
        terminal.count_down(budget)
        with atomic.exclusive(output):
            check_replaceable(output)
            outputs.check_replaceable(output, trains=True)
            build = read_build(request.build, targets=request.link_targets)
            notes, extent, failed = _extract(
                request, build, chosen, options.num_workers, budget, terminal
            )
            with session.compiling(options, chosen, output / "corpus", terminal) as (pool, corpus):
                whole = Stage(
                    corpus, output, budget, terminal, then_evaluate=True, not_extracted=failed
                )
                improved = plan.improve(
                    pool,
                    hands_off.applied(whole, options, None, terminal),
                    lambda stage: shrink(pool, stage, chosen.learning, options.seed),
                    extent,
                )
                measured, objects = improved.corpus, improved.baseline_objects
                free = [
                    (str(dataclasses.replace(saving, bytes=None)), saving.bytes)
                    for saving in flag_advice.find(measured, pool.manager, pool.toolchain, objects)
                ]
                folder = output / "saved_policy"
                policy = Deployed.load(folder, pool.toolchain.features)
                if improved.is_sample:
                    notes = []  # They tell of links that a sample cannot run.
                notes += improved.notes
                top = build.top_folder
                background = Background(
                    folder,
                    terminal.history,
                    free,
                    notes,
                    top,
                    improved.left_alone,
                    improved.is_sample,
                    request.link_targets,
                    objects,
                )
                return evaluate(pool, measured, policy, output, terminal, background), improved


def _extract(
    request: Request,
    build: UserBuild,
    chosen: Configuration,
    workers: int,
    budget: Budget,
    terminal: Terminal,
) -> tuple[list[str], plan.Extent, dict[str, str]]:
    """The sentences that say which link is the measure, how much of it may be measured, and the
    sources that did not compile, by their objects' names."""
    corpus = request.output / "corpus"
    named_link = request.link_commands or request.link_targets
    extent = plan.Extent.WHOLE if named_link else plan.extent_for(request.output)
    started = budget.elapsed()

    is_announced = False

    def enough(done: int, total: int) -> bool:
        nonlocal is_announced
        spent = budget.elapsed() - started
        expected = spent * total / done
        if budget.is_default:
            if not is_announced and spent > _MIN_SECONDS and expected > _LONG_SECONDS:
                is_announced = True
                terminal.say(
                    f"This build is large: extracting alone takes about {expected / 60:.0f} min. "
                    "The run will take the time that it needs, unless you give --time_budget."
                )
            return False
        hopeless = expected > _MAX_EXTRACTION_SHARE * budget.seconds
        is_late = spent > max(_SAMPLE_EXTRACTION_SHARE * budget.seconds, _MIN_SECONDS)
        return hopeless and is_late and extent is not plan.Extent.WHOLE

    with CancellationManager() as manager:
        manager.follow_job_control()
        terminal.stage("Extracting")
        settings = ExtractOptions(enough=enough)
        results = extract(build, corpus, manager, workers, settings, terminal.advance)
        if not all(result.outcome.gave_module for result in results):
            terminal.say(f"{tally(results)}\n{summarize(results)}")
        names = module_names([(item.directory, item.path) for item in build.objects])
        failed = {
            name: os.path.normpath(item.directory / item.subject)
            for name, item, result in zip(names, build.objects, results, strict=False)
            if result.outcome is ExtractOutcome.COMPILE_FAILED
        }
        modules = load(corpus, links=False)
        toolchain = session.check_clang(manager, chosen.tools, modules, terminal, for_build=True)
        for saving in flag_advice.compile_savings(modules):
            terminal.warn(f"{saving} Do so first, since a policy is for one set of flags.")
        if any(result.outcome is ExtractOutcome.NO_TIME for result in results):
            return [], plan.Extent.SAMPLE, failed
        if request.standard_link:
            return ["Measuring by the standard link, as asked."], extent, failed
        folder = request.build if request.build.is_dir() else request.build.parent
        given = [links.GivenLink(command, folder.absolute()) for command in request.link_commands]
        saved = request.output / "saved_policy"
        notes = links.record(
            build,
            results,
            corpus,
            manager,
            toolchain,
            given,
            request.link_targets,
            workers,
            request.make_command,
            lto_build.launcher(saved) if (saved / link_policy.FOLDER).exists() else (),
        )
    terminal.say("\n".join(notes))
    return notes, extent, failed
