"""`compiler-opt shrink`, from the user's build folder to a policy and its report."""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from compiler_opt.build import linker, time_plan
from compiler_opt.build.compile_options import CompileOptions, find_clang, open_corpus
from compiler_opt.build.progress import Progress
from compiler_opt.build.time_plan import Budget
from compiler_opt.corpus import flag_advice, links
from compiler_opt.corpus.corpus import load
from compiler_opt.corpus.extract import ExtractOptions, extract
from compiler_opt.corpus.module_names import module_names
from compiler_opt.corpus.outcome import ExtractOutcome, summarize, tally
from compiler_opt.corpus.user_build import UserBuild, read_build
from compiler_opt.process import atomic
from compiler_opt.process.cancellation import CancellationManager
from compiler_opt.report import outputs
from compiler_opt.report.evaluate import Background, evaluate
from compiler_opt.settings import Settings
from compiler_opt.tune.improve import Improved, improve
from compiler_opt.tune.output import TuningOutput
from compiler_opt.tune.stage import Restrictions, first_stage

# Without a budget, an extraction that will take longer than this is announced.
_LONG_SECONDS = 60


@dataclasses.dataclass(frozen=True)
class ShrinkRequest:
    """The flags of `shrink`, and its gin settings."""

    build: Path
    output: TuningOutput
    compiling: CompileOptions
    restrictions: Restrictions
    settings: Settings
    seed: int
    link_targets: Sequence[str] = ()
    link_commands: Sequence[str] = ()
    standard_link: bool = False
    make_command: str = ""

    @property
    def corpus(self) -> Path:
        return self.output.path / "corpus"


class _Extracted(NamedTuple):
    # The sentences that say which link is the measure.
    notes: list[str]
    # The sources that did not compile, by their objects' names.
    failed: dict[str, str]
    # How many modules there was no time for.
    left_out: int
    # The build's own objects, by module.
    objects: dict[str, Path]


def shrink(
    request: ShrinkRequest,
    budget: Budget,
    progress: Progress,
    history: Sequence[tuple[float, float]],
) -> tuple[dict[str, Any], Improved]:
    """The report, and how it came about. `progress` fills `history` with the gains over time."""
    output = request.output
    with atomic.exclusive(output.path):
        check_replaceable(output)
        build = read_build(request.build, targets=request.link_targets)
        # A sample can neither run a link that the user named, nor undo what was tuned on the whole.
        must_be_whole = bool(request.link_commands or request.link_targets)
        must_be_whole |= output.was_tuned_whole()

        extracted = _extract(request, build, must_be_whole, budget, progress)

        with open_corpus(request.corpus, request.compiling, progress) as (builder, corpus):
            stage = first_stage(
                dataclasses.replace(corpus, left_out=extracted.left_out),
                output,
                budget,
                progress,
                request.restrictions,
                settings=request.settings,
                seed=request.seed,
                may_train=True,
                then_evaluate=True,
                not_extracted=extracted.failed,
                plainly_built={} if output.has_policy() else extracted.objects,
            )
            improved = improve(builder, stage, must_be_whole)

            tools, objects = (builder.manager, builder.toolchain), improved.plain_objects
            savings = flag_advice.find(improved.corpus, *tools, objects)
            background = Background(
                directory=output.policy,
                history=history,
                free_bytes=[(str(dataclasses.replace(s, bytes=None)), s.bytes) for s in savings],
                # The first notes tell of links that a sample cannot run.
                notes=[
                    *(extracted.notes if improved.is_checked else []),
                    *improved.notes,
                    *improved.saved_in_words,
                ],
                saved_by_kind=improved.saved,
                build=build.top_folder,
                left_alone=improved.left_alone,
                is_sample=not improved.is_checked,
                targets=request.link_targets,
                plain_objects=objects,
            )
            policy = output.policy.load(builder.toolchain.features)
            report = evaluate(builder, improved.corpus, policy, output.path, progress, background)
    return report, improved


def check_replaceable(output: TuningOutput) -> None:
    outputs.check_replaceable(output.path)
    output.check_replaceable(trains=True)


def _extract(
    request: ShrinkRequest,
    build: UserBuild,
    must_be_whole: bool,
    budget: Budget,
    progress: Progress,
) -> _Extracted:
    """Writes the corpus, with the build's own links."""
    started, is_announced = budget.elapsed(), False
    workers = request.compiling.workers

    def enough(done: int, total: int) -> bool:
        nonlocal is_announced
        spent = budget.elapsed() - started
        expected = spent * total / done
        if not budget.is_default:
            return not must_be_whole and time_plan.should_stop_extracting(budget, spent, expected)
        if (
            not is_announced
            and spent > time_plan.MIN_EXTRACTION_SECONDS
            and expected > _LONG_SECONDS
        ):
            is_announced = True
            progress.say(
                f"This build is large: extracting alone takes about {expected / 60:.0f} min. "
                "The run will take the time that it needs, unless you give --time_budget."
            )
        return False

    with CancellationManager() as manager:
        manager.follow_job_control()
        progress.stage("Extracting")
        options = ExtractOptions(enough=enough)
        results = extract(build, request.corpus, manager, workers, options, progress.advance)
        if not all(result.outcome.gave_module for result in results):
            progress.say(f"{tally(results)}\n{summarize(results)}")
        names = module_names([(item.directory, item.path) for item in build.objects])
        failed = {
            name: os.path.normpath(item.directory / item.subject)
            for name, item, result in zip(names, build.objects, results, strict=False)
            if result.outcome is ExtractOutcome.COMPILE_FAILED
        }
        objects = {
            r.module: o.path for o, r in zip(build.objects, results, strict=False) if r.module
        }
        corpus = load(request.corpus, links=False)
        toolchain = find_clang(manager, request.compiling.tools, corpus, progress, for_build=True)
        for saving in flag_advice.compile_savings(corpus):
            progress.say(f"warning: {saving} Do so first, since a policy is for one set of flags.")
        if left_out := sum(result.outcome is ExtractOutcome.NO_TIME for result in results):
            return _Extracted([], failed, left_out, objects)
        if request.standard_link:
            return _Extracted(["Measuring by the standard link, as asked."], failed, 0, objects)
        folder = request.build if request.build.is_dir() else request.build.parent
        saved = request.output.policy
        notes = links.record(
            build,
            results,
            request.corpus,
            manager,
            toolchain,
            [links.GivenLink(command, folder.absolute()) for command in request.link_commands],
            request.link_targets,
            workers,
            request.make_command,
            () if saved.link.is_empty else linker.launcher(saved),
        )
    progress.say("\n".join(notes))
    return _Extracted(notes, failed, 0, objects)
