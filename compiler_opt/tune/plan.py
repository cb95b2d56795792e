"""Decides how a corpus is improved: whole, by a sample of its modules, or in the stages of LTO."""

import dataclasses
import enum
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from compiler_opt.build.baseline import MIN_BUILDS, estimated_seconds
from compiler_opt.build.executor import Executor
from compiler_opt.build.progress import Budget
from compiler_opt.corpus.corpus import Corpus
from compiler_opt.policy import link_policy
from compiler_opt.process import atomic
from compiler_opt.tune import state
from compiler_opt.tune.lto import LtoTuner
from compiler_opt.tune.stage import Stage
from compiler_opt.tune.tuner import Tuned

# Tuning holds a few builds of the program in memory.
_MAX_BITCODE_BYTES = 2e9
# Below this, start-up dwarfs the compiles, and leaving modules out saves nothing.
_SHORTEST_SAMPLED_SECONDS = 20
# Only just measuring the whole program would leave no time for a gain.
_CAUTION = 1.5
# Builds of the whole program: to train, tune and evaluate; to check a sample's policy on it.
_BUILDS_FOR_A_GAIN = 16
_BUILDS_TO_CHECK = 5
# An LTO build has two stages, and links that take about as long as its compiles.
_LTO_FACTOR = 2


@dataclasses.dataclass(frozen=True)
class Improved:
    # What is to be evaluated: the corpus, or a sample of it.
    corpus: Corpus
    # By program: its linked size without the policy, and with it.
    sizes: Mapping[str, tuple[int, int]]
    notes: Sequence[str]
    # Why plain clang compiles a module, by its name.
    left_alone: Mapping[str, str]
    out_of_time: bool
    # What a build of the whole corpus takes, as far as is known.
    build_seconds: float
    is_sample: bool = False
    # Plain clang's, by module, where they are native and at hand.
    baseline_objects: Mapping[str, bytes] = dataclasses.field(default_factory=dict)

    @property
    def seconds_needed(self) -> float:
        """A budget that would allow a search of the whole program."""
        return _SHORTEST_SAMPLED_SECONDS + _BUILDS_FOR_A_GAIN * self.build_seconds


class Extent(enum.Enum):
    """How much of the program the corpus has, and may be measured."""

    SAMPLE = enum.auto()
    AS_TIME_ALLOWS = enum.auto()
    WHOLE = enum.auto()


def extent_for(output: Path) -> Extent:
    """A sample's evidence must not undo what was tuned on the whole program."""
    return Extent.WHOLE if state.tuned_whole(output) else Extent.AS_TIME_ALLOWS


def improve(
    pool: Executor, stage: Stage, method: Callable[[Stage], Tuned], extent: Extent
) -> Improved:
    """Leaves the policy in `stage.output`."""
    budget, modules = stage.budget, stage.corpus.modules
    build_seconds = pool.wall_seconds(estimated_seconds([each]) for each in modules)
    _extend(stage, build_seconds)
    real_lto = _uses_lto(stage.corpus)
    needed = MIN_BUILDS * estimated_seconds(modules) / pool.workers
    # Where time may be short, measured speed decides. LTO is too far from its sample for that.
    caution = 1 if real_lto or extent is Extent.WHOLE else _CAUTION
    hurried = caution * needed > max(budget.remaining(), _SHORTEST_SAMPLED_SECONDS)
    too_large = sum(module.bitcode_bytes for module in modules) > _MAX_BITCODE_BYTES
    if extent is Extent.SAMPLE or ((hurried or too_large) and extent is Extent.AS_TIME_ALLOWS):
        return _from_sample(pool, stage, method, extent is Extent.SAMPLE, too_large, build_seconds)
    if hurried:
        stage.observer.say(
            "This run has to measure the whole program, and may take longer than its budget. "
            f"Give --time_budget={3 * needed:.0f}."
        )
    improved = _whole(pool, stage, method)
    if improved.out_of_time and _extend(stage, improved.build_seconds):
        return _whole(pool, stage, method)
    return improved


def _extend(stage: Stage, build_seconds: float) -> bool:
    """Gives a large build the time that it needs, unless the user has set a budget."""
    needed = _BUILDS_FOR_A_GAIN * build_seconds * (_LTO_FACTOR if _uses_lto(stage.corpus) else 1)
    if not stage.budget.is_default or needed <= stage.budget.remaining():
        return False
    stage.budget.seconds = stage.budget.elapsed() + needed
    stage.observer.say(
        f"This build is large, so the run will take about {stage.budget.seconds / 60:.0f} minutes. "
        "--time_budget sets another time."
    )
    return True


def _from_sample(
    pool: Executor,
    stage: Stage,
    method: Callable[[Stage], Tuned],
    partial: bool,
    too_large: bool,
    build_seconds: float,
) -> Improved:
    """A sample guides the search. The whole program is checked afterwards, if there is time."""
    factor = _LTO_FACTOR if _uses_lto(stage.corpus) else 1
    reserve = _BUILDS_TO_CHECK * factor * build_seconds
    if partial or stage.budget.remaining() - reserve < _SHORTEST_SAMPLED_SECONDS:
        reserve = 0
    rest = Budget(stage.budget.remaining() - reserve)
    sampling = dataclasses.replace(stage, budget=rest, may_sample=True, partial=partial)
    improved = _without_lto(pool, sampling, method)
    is_sample = partial or improved.corpus is not stage.corpus or _uses_lto(stage.corpus)
    if reserve and not too_large:
        return _whole(pool, dataclasses.replace(stage, may_train=False), method)
    if reserve and stage.then_evaluate:
        # Unlike tuning, evaluating holds little in memory.
        return dataclasses.replace(improved, corpus=stage.corpus, baseline_objects={})
    if not is_sample:
        return improved
    count = len(improved.corpus.modules)
    note = f"The sizes are those of a sample of {count:,} modules, by the standard link."
    if not partial and improved.corpus is stage.corpus:
        note = "The sizes are those of a link without LTO."
    note += " The whole program was not measured, so this policy is not ready for use."
    return dataclasses.replace(improved, notes=[note], is_sample=True)


def _whole(pool: Executor, stage: Stage, method: Callable[[Stage], Tuned]) -> Improved:
    if not _uses_lto(stage.corpus):
        return _without_lto(pool, stage, method)
    tuner = LtoTuner(pool, stage, method)
    sizes, notes = tuner.run()
    seconds = _LTO_FACTOR * tuner.build_seconds
    return Improved(stage.corpus, sizes, notes, tuner.left_alone, tuner.out_of_time, seconds)


def _without_lto(pool: Executor, stage: Stage, method: Callable[[Stage], Tuned]) -> Improved:
    def leave_links_alone(_: object) -> None:
        """Nothing shows that the policy pays inside this build's LTO links."""
        path = stage.output / "saved_policy" / link_policy.FILE_NAME
        atomic.write(path, link_policy.render(in_link=False))

    modules = stage.corpus.modules
    lto = any(module.for_lto() is not module for module in modules)
    tuned = method(dataclasses.replace(stage, on_best=leave_links_alone) if lto else stage)
    names = (program.name for program in tuned.baseline.programs)
    pairs = zip(tuned.baseline.sizes, tuned.build.sizes, strict=True)
    compiles = tuned.baseline.compiles
    scale = estimated_seconds(modules) / estimated_seconds([each.module for each in compiles])
    return Improved(
        tuned.corpus,
        dict(zip(names, pairs, strict=True)),
        [],
        tuned.left_alone,
        tuned.out_of_time,
        scale * pool.wall_seconds(each.seconds for each in compiles),
        baseline_objects=tuned.plain_objects,
    )


def _uses_lto(corpus: Corpus) -> bool:
    return any(program.uses_lto for program in corpus.programs)
