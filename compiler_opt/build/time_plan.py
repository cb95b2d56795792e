"""How a run spends its time: what a build costs, and what each part of the run may take."""

import math
import time
from collections.abc import Iterable, Sequence

from compiler_opt.corpus.corpus import Module

# What a core compiles, until compiles have been measured.
_BITCODE_BYTES_PER_SECOND = 0.5e6
_SECONDS_PER_MODULE = 0.02
# A build under a new policy may take this much longer than the last one did.
_SAFETY = 1.15
# A policy that makes a compile this much slower, after some grace, has blown it up.
_SLOWDOWN, _GRACE_SECONDS = 10, 10
# The stages of an LTO build are two, and its links take about as long as its compiles.
_LTO_FACTOR = 2

# Builds of the whole program that it takes to learn anything; to train, tune and evaluate; and to
# check a sample's policy.
_BUILDS_TO_LEARN, _BUILDS_FOR_A_GAIN, _BUILDS_TO_CHECK = 6, 16, 5
# What learning takes besides builds: cloning, updates and exports.
_LEARNING_SECONDS = 12
EXPORT_SECONDS = 2
# What learning from a sample takes before it adds to what the bundled policy knows.
_SECONDS_TO_BEAT_BUNDLED = 120
# Evaluating takes a build under the policy, with some time for links and the page.
_EVALUATION_BUILDS, _EVALUATION_SECONDS = 1.3, 2

# Below these times for a run, for a build on one core and for a module, start-up dwarfs the
# compiles, and leaving modules out saves nothing.
_MIN_RUN_SECONDS, _MIN_BUILD_SECONDS, _MIN_MODULE_SECONDS = 20, 3, 5
# A budget that only just covers the whole program would leave no time for a gain.
_HEADROOM = 1.5

# Extraction that is going to take more than the first share of the budget ends after the second.
# In C++ the front end can be three quarters of a build, and the rest measures the bundled policy.
_MAX_EXTRACTION_SHARE, _SAMPLE_EXTRACTION_SHARE = 0.75, 0.15
MIN_EXTRACTION_SECONDS = 5
# A model lifts many sites at once, so it pays first. Tuning keeps all that it finds, so it pays
# longer. On a sample training gets more, since only the model reaches the other modules.
TRAINING_SHARE, SAMPLED_TRAINING_SHARE = 0.5, 0.65
# A sample is sized for this share of the time, since tuning and evolution strategies need more
# builds than learning from trials does.
TUNING_SAMPLE_SHARE = EVOLUTION_SAMPLE_SHARE = 0.5
# For `shrink` to measure what flags would save.
_ADVICE_SHARE = 0.1
# For choosing, module by module, between the model and the heuristic.
MIXING_SHARE = 0.05
# With LTO: for the decisions before the link, and for real links during the search inside it.
BEFORE_LINK_SHARE, REAL_LINKS_SHARE = 0.35, 0.04
# For `train_bc` to read its trace.
READING_SHARE = 0.3


class Budget:
    """Wall time, counted from now or from an earlier reading of `time.monotonic`."""

    def __init__(
        self, seconds: float = math.inf, start: float | None = None, is_default: bool = False
    ) -> None:
        self.seconds = seconds
        # Whether the user named no time, so that a large build may get more.
        self.is_default = is_default
        self._start = time.monotonic() if start is None else start

    def elapsed(self) -> float:
        return time.monotonic() - self._start

    def remaining(self) -> float:
        return self.seconds - self.elapsed()

    def part(self, share: float = 1, reserve: float = 0) -> "Budget":
        """A share of what remains once `reserve` seconds are set aside."""
        return Budget(share * (self.remaining() - reserve))


def estimated_seconds(modules: Sequence[Module]) -> float:
    """Roughly what compiling them takes on one core. It needs no clock, so seeded runs repeat."""
    return sum(_SECONDS_PER_MODULE + m.bitcode_bytes / _BITCODE_BYTES_PER_SECOND for m in modules)


def wall_seconds(compile_seconds: Iterable[float], workers: int) -> float:
    """How long those compiles last together. No number of workers speeds up an amalgamation."""
    each = list(compile_seconds)
    return max(sum(each) / workers, *each)


def estimated_build_seconds(modules: Sequence[Module], workers: int, lto: bool = False) -> float:
    return with_lto(wall_seconds((estimated_seconds([each]) for each in modules), workers), lto)


def with_lto(build_seconds: float, lto: bool) -> float:
    return build_seconds * (_LTO_FACTOR if lto else 1)


def with_safety(build_seconds: float) -> float:
    """What to allow for the next build, given what the last one took."""
    return _SAFETY * build_seconds


def compile_timeout(earlier_seconds: float) -> float:
    """What a module gets under new decisions."""
    return _GRACE_SECONDS + _SLOWDOWN * earlier_seconds


def evaluation_seconds(build_seconds: float, has_plain_objects: bool) -> float:
    return (_EVALUATION_BUILDS + (not has_plain_objects)) * build_seconds + _EVALUATION_SECONDS


def seconds_to_learn(build_seconds: float) -> float:
    return _BUILDS_TO_LEARN * build_seconds


def seconds_for_a_gain(build_seconds: float) -> float:
    """A budget that allows a search of the whole program."""
    return _MIN_RUN_SECONDS + _BUILDS_FOR_A_GAIN * build_seconds


def extend(budget: Budget, build_seconds: float) -> bool:
    """Gives a large build the time that it needs, unless the user set the budget."""
    needed = _BUILDS_FOR_A_GAIN * build_seconds
    if is_short := budget.is_default and needed > budget.remaining():
        budget.seconds = budget.elapsed() + needed
    return is_short


def is_too_short(budget: Budget, needed: float, with_headroom: bool) -> bool:
    return needed * (_HEADROOM if with_headroom else 1) > max(budget.remaining(), _MIN_RUN_SECONDS)


def seconds_to_check(budget: Budget, build_seconds: float) -> float:
    """The time to check a sample's policy on the whole program, or 0 if that is too much."""
    reserve = _BUILDS_TO_CHECK * build_seconds
    return reserve if budget.remaining() - reserve >= _MIN_RUN_SECONDS else 0


def seconds_to_advise(budget: Budget, modules: Sequence[Module], workers: int) -> float:
    """No time goes to flags that a gain would need."""
    needed = _BUILDS_FOR_A_GAIN * estimated_build_seconds(modules, workers)
    return min(_ADVICE_SHARE * budget.seconds, budget.remaining() - needed)


def has_time_for_sample(budget: Budget, build_seconds: float) -> bool:
    """Whether learning from a sample can improve on the bundled policy, and then be checked."""
    return budget.remaining() - _BUILDS_TO_CHECK * build_seconds >= _SECONDS_TO_BEAT_BUNDLED


def has_time_to_check(budget: Budget, build_seconds: float) -> bool:
    """Whether a policy can be checked on the whole program, and repaired if need be."""
    return max(budget.remaining(), _MIN_RUN_SECONDS) >= _BUILDS_TO_CHECK * build_seconds


def sample_limits(budget: Budget, workers: int) -> tuple[float, float]:
    """For a sample that can be learned from in time: core seconds per build, and per module."""
    build_seconds = (budget.remaining() - _LEARNING_SECONDS) / _BUILDS_TO_LEARN
    core_seconds = max(_MIN_BUILD_SECONDS, build_seconds * workers)
    return core_seconds, max(_MIN_MODULE_SECONDS, _HEADROOM * build_seconds)


def should_stop_extracting(budget: Budget, spent: float, expected: float) -> bool:
    """`expected` is what the whole extraction is going to take."""
    is_late = spent > max(_SAMPLE_EXTRACTION_SHARE * budget.seconds, MIN_EXTRACTION_SECONDS)
    return is_late and expected > _MAX_EXTRACTION_SHARE * budget.seconds
