"""`exceptions.json`: where tuning found that the model is wrong for one program."""

import sys
from _collections_abc import Mapping

from compiler_opt.policy import files, module_match

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

DEFAULT_STACK_GROWTH = 0.05

# Version 2 adds the code that stays plain, which an older launcher must not overlook.
_VERSION = 2
_TO_NATIVE = -1 if sys.byteorder == "little" else 1
_MODULE_LISTS = ("plain_modules", "heuristic_modules", "model_modules")


class Exceptions:
    """Each list of modules maps a module's name to its source.

    Attributes:
        sites: answers by site key. They outrank the model and the heuristic.
        use_model: whether the model answers at the other sites. If not, the heuristic does.
        plain_modules: those that plain clang compiles, without any of the above.
        heuristic_modules: those in which the heuristic takes the model's place.
        model_modules: the others, as far as their file names could be mistaken for one of those.
        exclude_files, exclude_functions: the user's flags of these names.
        max_stack_growth: likewise, as a fraction.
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
    ) -> None:
        self.sites = sites or {}
        self.use_model = use_model
        self.plain_modules = plain_modules or {}
        self.heuristic_modules = heuristic_modules or {}
        self.model_modules = model_modules or {}
        self.exclude_files = exclude_files
        self.exclude_functions = exclude_functions
        self.max_stack_growth = max_stack_growth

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
        confusable = {file_names[name] for name in plain | heuristic}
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
        }
        return files.render_json(_VERSION, fields)
