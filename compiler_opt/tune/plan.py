"""Decides how a corpus is improved: whole, by a sample of its modules, or in the stages of LTO."""

import dataclasses
import enum
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from compiler_opt import atomic
from compiler_opt.corpus.corpus import Corpus
from compiler_opt.policy import link_policy
from compiler_opt.rollout.baseline import MIN_BUILDS, estimated_seconds
from compiler_opt.rollout.pool import Pool
from compiler_opt.tune.lto import LtoTuner
from compiler_opt.tune.stage import Stage
from compiler_opt.tune.tuner import Tuned, tuned_whole

# Tuning holds a few builds of the program in memory.
_MAX_BITCODE_BYTES = 2e9
# Below this, start-up dwarfs the compiles, and leaving modules out saves nothing.
_SHORTEST_SAMPLED_SECONDS = 20
# Only just measuring the whole program would leave no time for a gain.
_CAUTION = 1.5


@dataclasses.dataclass(frozen=True)
class Improved:
    # What was measured: the corpus, or a sample of it.
    corpus: Corpus
    # By program: its linked size without the policy, and with it.
    sizes: Mapping[str, tuple[int, int]]
    notes: Sequence[str]
    # By module, where they are native and at hand.
    baseline_objects: Mapping[str, bytes] = dataclasses.field(default_factory=dict)


class Extent(enum.Enum):
    """How much of the program the corpus has, and may be measured."""

    SAMPLE = enum.auto()
    AS_TIME_ALLOWS = enum.auto()
    WHOLE = enum.auto()


def extent_for(output: Path) -> Extent:
    """A sample's evidence must not undo what was tuned on the whole program."""
    return Extent.WHOLE if tuned_whole(output) else Extent.AS_TIME_ALLOWS


def improve(pool: Pool, stage: Stage, method: Callable[[Stage], Tuned], extent: Extent) -> Improved:
    """Leaves the policy in `stage.output`."""
    sampled = extent is Extent.SAMPLE
    modules = stage.corpus.modules
    real_lto = any(program.uses_lto for program in stage.corpus.programs)
    needed = MIN_BUILDS * estimated_seconds(modules) / pool.workers
    # Where time may be short, measured speed decides. LTO is too far from its sample for that.
    caution = 1 if real_lto or extent is Extent.WHOLE else _CAUTION
    hurried = caution * needed > max(stage.budget.remaining(), _SHORTEST_SAMPLED_SECONDS)
    too_large = sum(module.bitcode_bytes for module in modules) > _MAX_BITCODE_BYTES
    if sampled or ((hurried or too_large) and extent is Extent.AS_TIME_ALLOWS):
        stage = dataclasses.replace(stage, may_sample=True, partial=sampled)
    elif hurried:
        stage.observer.say(
            "This run has to measure the whole program, and may take longer than its budget. "
            f"Give --time_budget={3 * needed:.0f}."
        )
    if real_lto and not stage.may_sample:
        return Improved(stage.corpus, *LtoTuner(pool, stage, method).run())

    def leave_links_alone(_: object) -> None:
        """Nothing shows that the policy pays inside this build's LTO links."""
        path = stage.output / "saved_policy" / link_policy.FILE_NAME
        atomic.write(path, link_policy.render(in_link=False))

    lto = any(module.for_lto() is not module for module in modules)
    tuned = method(dataclasses.replace(stage, on_best=leave_links_alone) if lto else stage)
    notes = []
    if stage.may_sample and (real_lto or (sampled and lto)):
        notes.append(
            "The budget is too short to build with LTO. These sizes are without it, and your LTO "
            "link can differ or even grow. A larger --time_budget measures it."
        )
    if sampled or tuned.corpus is not stage.corpus:
        notes.append(
            f"The sizes are those of a sample of {len(tuned.corpus.modules):,} modules, by the "
            "standard link. The whole program was not measured, and can differ or even grow. "
            "A larger --time_budget measures it."
        )
    names = (program.name for program in tuned.baseline.programs)
    pairs = zip(tuned.baseline.sizes, tuned.build.sizes, strict=True)
    objects = {each.module.name: each.object for each in tuned.baseline.compiles}
    return Improved(tuned.corpus, dict(zip(names, pairs, strict=True)), notes, objects)
