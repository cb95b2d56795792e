"""`compiler-opt shrink`, from the user's build folder to a policy and its report."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from compiler_opt.advice import text
from compiler_opt.advice.advise import advise
from compiler_opt.build import time_plan, user_corpus
from compiler_opt.build.builder import Builder
from compiler_opt.build.compile_options import CompileOptions, open_corpus
from compiler_opt.build.progress import Progress
from compiler_opt.build.time_plan import Budget
from compiler_opt.build.user_corpus import BuildFlags, Extracted
from compiler_opt.corpus.corpus import Corpus
from compiler_opt.process import atomic
from compiler_opt.process.cancellation import ProcessFailed
from compiler_opt.report import build_lines, outputs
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

    build: BuildFlags
    output: TuningOutput
    compiling: CompileOptions
    restrictions: Restrictions
    settings: Settings
    seed: int
    advise: bool = False

    @property
    def corpus(self) -> Path:
        return self.output.path / "corpus"


def shrink(
    request: ShrinkRequest,
    budget: Budget,
    progress: Progress,
    history: Sequence[tuple[float, float]],
) -> tuple[dict[str, Any], Improved]:
    """The report, and how it came about. `progress` fills `history` with the gains over time."""
    output, given, compiling = request.output, request.build, request.compiling
    with atomic.exclusive(output.path):
        check_replaceable(output)
        build = given.read()
        # A sample can neither run a link that the user named, nor undo what was tuned on the whole.
        must_be_whole = bool(given.link_commands or given.link_targets) or output.was_tuned_whole()

        enough = _when_to_stop_extracting(must_be_whole, budget, progress)
        extracted = user_corpus.write(
            given, build, request.corpus, compiling, progress, output.policy, enough
        )

        with open_corpus(request.corpus, compiling, progress) as (builder, corpus):
            free_bytes = []
            if request.advise and not output.was_tuned_whole():  # Else the flags are settled.
                free_bytes = _advise(builder, corpus, extracted, budget, progress)
            built = {name: each.path for name, each in extracted.objects.items()}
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
                plainly_built={} if output.has_policy() else built,
            )
            improved = improve(builder, stage, must_be_whole)

            build_lines.write_cmake_include(output.path, build.top_folder)
            background = Background(
                directory=output.policy,
                history=history,
                free_bytes=free_bytes,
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
                targets=given.link_targets,
                plain_objects=improved.plain_objects,
            )
            policy = output.policy.load(builder.toolchain.features)
            report = evaluate(builder, improved.corpus, policy, output.path, progress, background)
    return report, improved


def check_replaceable(output: TuningOutput) -> None:
    outputs.check_replaceable(output.path)
    build_lines.check_cmake_include(output.path)
    output.check_replaceable(trains=True)


def _advise(
    builder: Builder, corpus: Corpus, extracted: Extracted, budget: Budget, progress: Progress
) -> list[tuple[str, int | None]]:
    """Flags should change before tuning, so this comes first."""
    seconds = time_plan.seconds_to_advise(budget, corpus.modules, builder.workers)
    try:
        advice = advise(
            builder, corpus, extracted, Budget(seconds * (not extracted.left_out)), progress
        )
    except ProcessFailed:
        return []  # The first build of the search names the module that fails.
    if free_bytes := text.free_bytes(advice):
        progress.say(text.table(advice))
        more = " compiler-opt advise measures them all." * bool(advice.unmeasured)
        progress.say(f"A policy is for one set of flags, so change those first.{more}")
    return free_bytes


def _when_to_stop_extracting(
    must_be_whole: bool, budget: Budget, progress: Progress
) -> Callable[[int, int], bool]:
    started, is_announced = budget.elapsed(), False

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

    return enough
