"""Where a policy departs from its model or from clang. `policy_file` stores this."""

from _collections_abc import Mapping, Sequence

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

DEFAULT_STACK_GROWTH = 0.05


class Exceptions:
    """Each list of modules maps a module's name to its source.

    Attributes:
        sites: answers by site key. They outrank the model and the heuristic.
        use_model: whether the model answers at the other sites. If not, the heuristic does.
        plain_modules: those that plain clang compiles, without any of the above.
        heuristic_modules: those in which the heuristic takes the model's place.
        model_modules: the others, if they have choices or could be mistaken for a listed one.
        exclude_files, exclude_functions: the user's flags of these names.
        max_stack_growth: likewise, as a fraction.
        options, pass_numbers, code_digests: by module. See `Choices`. Only a module with numbers
            has passes to skip.
        skips, orders: by function. Likewise.
        languages: only for a general policy, which is for programs that it has never seen. For
            each language that it acts on: whether the model answers, and the LLVM options.
    """

    def __init__(
        self,
        sites: Mapping[int, bool] | None = None,
        use_model: bool = True,
        plain_modules: Mapping[str, str] | None = None,
        heuristic_modules: Mapping[str, str] | None = None,
        model_modules: Mapping[str, str] | None = None,
        exclude_files: tuple[str, ...] = (),
        exclude_functions: tuple[str, ...] = (),
        max_stack_growth: float = DEFAULT_STACK_GROWTH,
        options: Mapping[str, Sequence[str]] | None = None,
        pass_numbers: Mapping[str, str] | None = None,
        code_digests: Mapping[str, str] | None = None,
        skips: Mapping[str, Sequence[str]] | None = None,
        orders: Mapping[str, Sequence[int]] | None = None,
        languages: Mapping[str, tuple[bool, Sequence[str]]] | None = None,
    ) -> None:
        self.sites = sites or {}
        self.use_model = use_model
        self.plain_modules = plain_modules or {}
        self.heuristic_modules = heuristic_modules or {}
        self.model_modules = model_modules or {}
        self.exclude_files = exclude_files
        self.exclude_functions = exclude_functions
        self.max_stack_growth = max_stack_growth
        self.options = options or {}
        self.pass_numbers = pass_numbers or {}
        self.code_digests = code_digests or {}
        self.skips = skips or {}
        self.orders = orders or {}
        self.languages = languages or {}

    @property
    def has_choices(self) -> bool:
        return bool(self.options or self.skips or self.languages)

    def replace(self, **fields: "Any") -> "Exceptions":
        return Exceptions(**vars(self) | fields)
