"""`exceptions.json`: where tuning found that the model or clang is wrong for one program."""

import sys
from _collections_abc import Mapping, Sequence

from compiler_opt.clang import allocation_order, function_level, passes, size_options
from compiler_opt.policy import files, module_match

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

DEFAULT_STACK_GROWTH = 0.05

# Version 2 adds the code that stays plain and the choices, which an older launcher would overlook.
_VERSION = 2
_TO_NATIVE = -1 if sys.byteorder == "little" else 1
_SEPARATOR = ", "
_MODULE_LISTS = ("plain_modules", "heuristic_modules", "model_modules")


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
        skips: passes.Skips | None = None,
        orders: Mapping[str, Sequence[int]] | None = None,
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

    @property
    def has_choices(self) -> bool:
        return bool(self.options or self.skips)

    def replace(self, **fields: "Any") -> "Exceptions":
        return Exceptions(**vars(self) | fields)

    @classmethod
    def parse(cls, content: bytes, path: str) -> "Exceptions":
        def convert(stored: "dict[str, Any]") -> "Exceptions":
            sites: dict[int, bool] = {}
            for name in ("keep_call", "inline"):
                # The keys are big-endian. Reversing all their bytes converts thousands at once.
                keys = memoryview(bytes.fromhex("".join(stored[name]))[::_TO_NATIVE])
                sites |= dict.fromkeys(keys.cast("q"), name == "inline")
            return cls(
                sites,
                bool(stored["use_model"]),
                **{name: dict(stored.get(name, {})) for name in _MODULE_LISTS},
                exclude_files=files.strings(stored.get("exclude_files", [])),
                exclude_functions=files.strings(stored.get("exclude_functions", [])),
                max_stack_growth=float(stored.get("max_stack_growth", DEFAULT_STACK_GROWTH)),
                **_read_choices(stored),
            )

        return files.parse_json(content, path, _VERSION, convert)

    def to_json(self) -> str:
        def keys(answer: bool) -> list[str]:
            chosen = (key for key, inline in self.sites.items() if inline == answer)
            return sorted(f"{key % 2**64:016x}" for key in chosen)

        everything = {**self.model_modules, **self.heuristic_modules, **self.plain_modules}
        sources = module_match.shortened(everything)
        plain = set(self.plain_modules)
        heuristic = set(self.heuristic_modules) - plain
        file_names = {name: module_match.file_name(name, each) for name, each in sources.items()}
        listed = {*plain, *heuristic, *self.options, *self.pass_numbers}
        confusable = {file_names[name] for name in listed & file_names.keys()}
        model = {name for name in sources if file_names[name] in confusable} - heuristic - plain
        growth = self.max_stack_growth
        fields = {
            "use_model": self.use_model,
            "exclude_files": self.exclude_files,
            "exclude_functions": self.exclude_functions,
            "max_stack_growth": "inf" if growth == float("inf") else growth,
            **{
                list_name: {name: sources[name] for name in sorted(names)}
                for list_name, names in zip(_MODULE_LISTS, (plain, heuristic, model), strict=True)
            },
            "inline": keys(True),
            "keep_call": keys(False),
            "options": _joined(self.options),
            "skips": _joined(self.skips),
            "orders": _joined(self.orders),
            "pass_numbers": dict(sorted(self.pass_numbers.items())),
            "code_digests": dict(sorted(self.code_digests.items())),
        }
        return files.render_json(_VERSION, fields)


def _joined(table: Mapping[str, Sequence[object]]) -> dict[str, str]:
    """One line of the file for each entry."""
    return {name: _SEPARATOR.join(map(str, table[name])) for name in sorted(table) if table[name]}


def _read_choices(stored: "dict[str, Any]") -> "dict[str, Any]":
    """Clang gets these as options, so anything that a search could not have chosen is refused."""

    def table(name: str, read: "Callable[[str], object]") -> "dict[str, Any]":
        texts = dict(stored.get(name, {}))
        # Many entries are alike.
        known = {
            text: tuple(map(read, text.split(_SEPARATOR)))
            for text in files.strings(list(set(texts.values())))
        }
        return {key: known[text] for key, text in texts.items()}

    def option(text: str) -> str:
        is_listed = text == allocation_order.OPTION or text in size_options.OPTIONS
        if not is_listed and not function_level.symbol_in(text):
            raise ValueError(f"{text} is not an option that a policy may set")
        return text

    def skip(text: str) -> str:
        if text not in passes.SKIPS:
            raise ValueError(f"{text} is not a pass that a policy may skip")
        return text

    numbers = dict(stored.get("pass_numbers", {}))
    if any(text.strip("0123456789 ") for text in files.strings(list(numbers.values()))):
        raise ValueError('"pass_numbers" must hold only numbers')
    return {
        "options": table("options", option),
        "skips": table("skips", skip),
        "orders": table("orders", int),
        "pass_numbers": numbers,
        "code_digests": dict(stored.get("code_digests", {})),
    }
