"""The kinds of change, and which of them gets the next trials."""

import math
from collections.abc import Collection, Sequence

from compiler_opt.build.build import Build
from compiler_opt.build.builder import Builder
from compiler_opt.clang import allocation_order, function_level, passes, size_options, toolchain
from compiler_opt.search.change import Proposer
from compiler_opt.search.functions import FunctionIndex, size_of
from compiler_opt.search.inlining import InliningProposer
from compiler_opt.search.levels import LevelProposer
from compiler_opt.search.options import BlockOrderProposer, OptionProposer
from compiler_opt.search.passes import BackEndSkipProposer, SkipProposer
from compiler_opt.search.registers import OrderProposer

INLINING, LEVELS, OPTIONS = InliningProposer.name, LevelProposer.name, OptionProposer.name
PASSES, REGISTERS = SkipProposer.name, OrderProposer.name
KINDS = (INLINING, LEVELS, OPTIONS, PASSES, REGISTERS)

# As parts of the program's size: what a kind is expected to save in all, and at first per build.
_EXPECTED_GAIN, _FIRST_RATE = 0.015, 0.0008
# Below this rate a kind makes room for the next, however much time there is.
_LOWEST_RATE = 0.0001
# What the other kinds still save per build late in a search of ten minutes. Training and the stage
# before an LTO link come before them, and so end once they pay less.
LATE_RATE = 0.0003
# What the earlier steps of a kind count for in its rate, after one more.
_MEMORY = 0.4
# What a kind's rate gains per build that it waits, so that none is given up for good.
_RECOVERY = _LOWEST_RATE / 40


def proposers(builder: Builder, plain: Build, kinds: Collection[str] = KINDS) -> list[Proposer]:
    """One for each of `kinds` that this clang and this build allow, in the order to join.

    A change undoes much of what the kinds after it have found in its functions.
    """
    found: list[Proposer] = [InliningProposer(thorough=True)]
    if set(kinds) - {INLINING} and (index := FunctionIndex(plain)).keys:
        known = toolchain.llvm_options(builder.manager, builder.toolchain.clang)
        options = size_options.among(size_options.OPTIONS, known)
        if size_options.FEWEST_JUMPS in options:
            options.remove(size_options.FEWEST_JUMPS)
            found.insert(0, BlockOrderProposer(index))
        found.append(OptionProposer(index, options))
        folds = index.folds(plain)
        if folds and function_level.OPTION in known:
            # One trial finds most of what it can save, so it goes first.
            found.insert(0, LevelProposer(index, plain))
        if folds and passes.OPTION in known:
            target = next((each.target for each in plain.compiles if each.target), "")
            found += [SkipProposer(index), BackEndSkipProposer(index, target)]
        if folds and size_options.name_of(allocation_order.OPTION) in known:
            found.append(OrderProposer(index))
        groups = index.module_groups(plain).values()
        if 2 * max(size_of(each, plain) for each in groups) > plain.code_size:
            # With most code in one module, or folded across them, a build tests few of these two.
            found.sort(key=lambda each: isinstance(each, OptionProposer | SkipProposer))
    return [each for each in found if each.name in kinds]


def of_option(option: str) -> str:
    """The kind that stores this among a module's options."""
    if option == allocation_order.OPTION:
        return REGISTERS
    return LEVELS if function_level.symbol_in(option) else OPTIONS


class Turns:
    """Gives each step to the kind that has lately saved most per build.

    The kinds join one after the other. The next joins once those before it pay less than the rest
    are expected to in the time that is left.
    """

    def __init__(self, kinds: Sequence[Proposer], steps_per_kind: int | None = None) -> None:
        self._waiting = list(kinds)
        self._steps_left = dict.fromkeys(kinds, steps_per_kind or math.inf)
        # The part of the size that each has saved, and the builds that it took.
        self._recent: dict[Proposer, tuple[float, float]] = {}
        self._builds_since: dict[Proposer, float] = {}

    @property
    def all_have_joined(self) -> bool:
        return not self._waiting

    @property
    def is_over(self) -> bool:
        return not any(self._steps_left.values())

    @property
    def best_rate(self) -> float:
        """Infinite until every kind has had a turn."""
        return math.inf if self._waiting else max(map(self._rate, self._recent), default=0)

    def next(self, builds_left: float) -> Proposer:
        best = max(self._recent, key=self._expected_rate, default=None)
        wanted = min(_FIRST_RATE, len(self._waiting) * _EXPECTED_GAIN / builds_left)
        if best is None or (self._waiting and self._rate(best) < max(wanted, _LOWEST_RATE)):
            return self._waiting.pop(0)
        return best

    def record(self, kind: Proposer, builds: float) -> None:
        """Notes a step, before its `credit`."""
        earlier = self._recent.get(kind, (0, 0))
        self._recent[kind] = (_MEMORY * earlier[0], _MEMORY * earlier[1] + builds)
        waited = {other: since + builds for other, since in self._builds_since.items()}
        self._builds_since = waited | {kind: 0}
        self._steps_left[kind] -= 1
        if not self._steps_left[kind]:
            del self._recent[kind]

    def credit(self, kind: Proposer, saved: float) -> None:
        if recent := self._recent.get(kind):
            self._recent[kind] = (recent[0] + saved, recent[1])

    def _expected_rate(self, kind: Proposer) -> float:
        return self._rate(kind) + _RECOVERY * self._builds_since[kind]

    def _rate(self, kind: Proposer) -> float:
        saved, builds = self._recent[kind]
        return saved / builds
