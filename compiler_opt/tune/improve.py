"""Decides how a corpus is improved: whole, by a sample of its modules, or in the stages of LTO."""

import dataclasses
from collections.abc import Mapping, Sequence

from compiler_opt.build import time_plan
from compiler_opt.build.builder import Builder
from compiler_opt.corpus.corpus import Corpus
from compiler_opt.tune import bundled, tuner
from compiler_opt.tune.lto import LtoTuner
from compiler_opt.tune.plain_build import NO_PRODUCT
from compiler_opt.tune.stage import Stage

# Tuning holds a few builds of the program in memory.
_MAX_BITCODE_BYTES = 2e9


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
    # Whether the policy was measured on the whole program, as the user links it.
    is_checked: bool = True
    # Plain clang's, by module, where they are native and at hand.
    plain_objects: Mapping[str, bytes] = dataclasses.field(default_factory=dict)
    # The bytes that each kind of change saves. What earlier runs chose counts as one more kind.
    saved: Mapping[str, int] = dataclasses.field(default_factory=dict)

    @property
    def saved_in_words(self) -> list[str]:
        """A sentence, or none."""
        parts = ", ".join(f"{size:,} by {kind}" for kind, size in self.saved.items())
        return [f"Bytes saved: {parts}."] if parts else []


def improve(builder: Builder, stage: Stage, must_be_whole: bool) -> Improved:
    """Leaves the policy in `stage.output`."""
    modules, lto = stage.corpus.modules, stage.corpus.uses_lto
    build_seconds = time_plan.estimated_build_seconds(modules, builder.workers, lto)
    _extend(stage, build_seconds)
    needed = time_plan.seconds_to_learn(time_plan.estimated_seconds(modules) / builder.workers)
    # Where time may be short, measured speed decides. LTO is too far from its sample for that.
    is_short = time_plan.is_too_short(stage.budget, needed, not lto and not must_be_whole)
    too_large = sum(module.bitcode_bytes for module in modules) > _MAX_BITCODE_BYTES

    may_sample = (is_short or too_large) and not must_be_whole
    if (
        may_sample
        and not stage.corpus.is_sample
        and not time_plan.has_time_for_sample(stage.budget, build_seconds)
        and bundled.is_the_start(stage)
    ):
        if not too_large and time_plan.has_time_to_check(stage.budget, build_seconds):
            return _whole(builder, stage)
        if stage.then_evaluate and (untuned := _untuned(builder, stage, build_seconds)):
            return untuned

    if stage.corpus.is_sample or may_sample:
        # A sample guides the search. The whole program is checked afterwards, if there is time.
        reserve = (
            0 if stage.corpus.is_sample else time_plan.seconds_to_check(stage.budget, build_seconds)
        )
        budget = stage.budget.part(reserve=reserve)
        improved = _without_lto(builder, dataclasses.replace(stage, budget=budget, may_sample=True))
        if reserve and not too_large:
            return _whole(builder, dataclasses.replace(stage, may_train=False))
        if reserve and stage.then_evaluate:
            # Unlike tuning, evaluating holds little in memory.
            return dataclasses.replace(improved, corpus=stage.corpus, plain_objects={}, saved={})
        return _unchecked(improved) if improved.corpus.is_sample or lto else improved

    if is_short:
        stage.progress.say(
            "This run has to measure the whole program, and may take longer than its budget. "
            f"Give --time_budget={3 * needed:.0f}."
        )
    improved = _whole(builder, stage)
    if improved.out_of_time and _extend(stage, improved.build_seconds):
        return _whole(builder, stage)
    return improved


def _extend(stage: Stage, build_seconds: float) -> bool:
    if is_extended := time_plan.extend(stage.budget, build_seconds):
        stage.progress.say(
            f"This build is large, so the run will take about {stage.budget.seconds / 60:.0f} "
            "minutes. --time_budget sets another time."
        )
    return is_extended


def _untuned(builder: Builder, stage: Stage, build_seconds: float) -> Improved | None:
    """The bundled policy as it is, for the evaluation to measure and check, if there is time."""

    def has_time(has_plain_objects: bool) -> bool:
        needed = time_plan.evaluation_seconds(build_seconds, has_plain_objects)
        return stage.budget.remaining() >= needed

    notes = ["There was no time to tune, so this is the bundled policy, measured on your program."]
    objects: Mapping[str, bytes] = {}
    if not has_time(has_plain_objects=False):
        if not has_time(True) or not (objects := bundled.objects_as_built(builder, stage)):
            return None
        notes += ["The size before is that of your build's own objects."]
    bundled.save_untuned(stage, skipped := stage.corpus.skipped)
    left_alone = dict.fromkeys((each.name for each in skipped), NO_PRODUCT)
    return Improved(stage.corpus, {}, notes, left_alone, True, build_seconds, plain_objects=objects)


def _unchecked(improved: Improved) -> Improved:
    what = "a link without LTO"
    if improved.corpus.is_sample:
        what = f"a sample of {len(improved.corpus.modules):,} modules, by the standard link"
    note = (
        f"The sizes are those of {what}. "
        "The whole program was not measured, so this policy is not ready for use."
    )
    return dataclasses.replace(improved, notes=[note], is_checked=False)


def _whole(builder: Builder, stage: Stage) -> Improved:
    if not stage.corpus.uses_lto:
        return _without_lto(builder, stage)
    lto = LtoTuner(builder, stage)
    lto.run()
    seconds = time_plan.with_lto(lto.build_seconds, True)
    found = (lto.sizes, lto.notes, lto.left_alone, lto.out_of_time)
    return Improved(stage.corpus, *found, seconds, saved=lto.saved)


def _without_lto(builder: Builder, stage: Stage) -> Improved:
    modules, policy = stage.corpus.modules, stage.output.policy
    is_built_with_lto = any(module.for_lto() is not module for module in modules)
    for tuned in tuner.improvements(builder, stage):
        if is_built_with_lto and tuned.is_saved:
            policy.leave_links_alone()  # Nothing shows that it pays inside this build's LTO links.
    plain = tuned.plain.build
    pairs = zip(plain.sizes, tuned.build.sizes, strict=True)
    measured = time_plan.estimated_seconds([each.module for each in plain.compiles])
    scale = time_plan.estimated_seconds(modules) / measured
    return Improved(
        tuned.plain.baseline.corpus,
        dict(zip((program.name for program in plain.programs), pairs, strict=True)),
        [],
        tuned.plain.left_alone,
        tuned.out_of_time,
        scale * time_plan.wall_seconds(plain.seconds, builder.workers),
        plain_objects=tuned.plain.objects,
        saved=tuned.saved,
    )
