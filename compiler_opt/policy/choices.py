"""What a policy chooses in one module besides inlining. The runner and the launcher ask here."""

from _collections_abc import Callable, Mapping, Sequence

from compiler_opt.clang import allocation_order, channel, function_level, passes
from compiler_opt.clang.size_options import name_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# How often a module is compiled in search of the numbers of the passes to skip.
MAX_RUNS = 6


class Choices:
    """Attributes:
    options: LLVM options for the module. Some give one function another level.
    skips: the passes that each function goes without.
    orders: each function's allocation order, if `options` turn that channel on.
    numbers: a guess at the numbers of the skipped runs. See `clang.passes`.
    code_digest: that of the object which tuning got with them. The same code needs no listing.
    all_or_none: whether the options were only shown to help together.
    """

    def __init__(
        self,
        options: Sequence[str] = (),
        skips: passes.Skips | None = None,
        orders: Mapping[str, Sequence[int]] | None = None,
        numbers: Sequence[int] = (),
        code_digest: str = "",
        all_or_none: bool = False,
    ) -> None:
        self.options = tuple(options)
        self.skips = skips or {}
        self.orders = orders if orders and self.sets_order else {}
        self.numbers = tuple(numbers) if skips else ()
        self.code_digest = code_digest if skips else ""
        self.all_or_none = all_or_none

    def __bool__(self) -> bool:
        return bool(self.options or self.skips)

    def replace(self, **fields: "Any") -> "Choices":
        return Choices(**vars(self) | fields)

    @property
    def sets_order(self) -> bool:
        return allocation_order.OPTION in self.options

    @property
    def at_os(self) -> set[str]:
        """The functions that are compiled as at -Os."""
        return function_level.symbols_in(self.options)

    def has_same_middle_end(self, other: "Choices") -> bool:
        differing = set(self.options).symmetric_difference(other.options)
        return differing <= {allocation_order.OPTION} and self._early() == other._early()

    def _early(self) -> set[tuple[str, str]]:
        """Each function and pass of the middle end that it skips."""
        pairs = ((function, skip) for function, each in self.skips.items() for skip in each)
        return {pair for pair in pairs if pair[1] not in passes.IN_BACK_END}

    def has_same_code(self, other: "Choices") -> bool:
        return (self.options, self.skips, self.orders) == (other.options, other.skips, other.orders)

    def for_command(self, words: Sequence[str]) -> "Choices":
        """The user's own options win. With a profile, any function may be hot, so none changes."""
        if not self or channel.cold_callers_only(list(words)):
            return NO_CHOICES
        return self.without(" ".join(words))

    def without(self, text: str) -> "Choices":
        """Without the options that `text` names."""
        options = [option for option in self.options if name_of(option) not in text]
        if self.all_or_none and len(options) < len(self.options):
            options = []
        return self.replace(options=options, skips={} if passes.OPTION in text else self.skips)

    def llvm_options(self, channel_base: str, listed: bool) -> list[str]:
        """Unless `listed`, something else must show that `numbers` are right."""
        return [
            *self.options,
            *(allocation_order.options(channel_base) if self.sets_order else ()),
            *(passes.options(self.numbers, listed) if self.skips else ()),
        ]

    def allocation_advisor(self, function: str) -> Callable[[bytes], bytes]:
        return allocation_order.advisor(self.orders.get(passes.function_key(function), ()))

    def corrected(self, listing: passes.Listing) -> "Choices":
        """Itself, if the compile that gave `listing` skipped just what it should have."""
        numbers = passes.numbers_of(self.skips, listing)
        return self if numbers == self.numbers else self.replace(numbers=numbers)


NO_CHOICES = Choices()
