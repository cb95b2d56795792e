"""The format of `exceptions.json`.

Version 2 adds the code that stays plain, which an older launcher must not overlook.
The launcher imports this on every compile, so it stays clear of slow imports.
"""

import sys

from compiler_opt.policy import files, module_match

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_VERSION = 2
_TO_NATIVE = -1 if sys.byteorder == "little" else 1
# A module in two lists follows the first.
MODULE_LISTS = ("plain_modules", "heuristic_modules", "model_modules")
DEFAULT_STACK_GROWTH = 0.05


def parse(content: bytes | None, path: str) -> "dict[str, Any]":
    """The fields of `Exceptions`. `content` is None if the policy was never tuned."""

    def fields_of(stored: "dict[str, Any]") -> "dict[str, Any]":
        sites: dict[int, bool] = {}
        for name in ("keep_call", "inline"):
            # The keys are big-endian. Reversing all their bytes converts thousands at once.
            keys = memoryview(bytes.fromhex("".join(stored[name]))[::_TO_NATIVE])
            sites |= dict.fromkeys(keys.cast("q"), name == "inline")
        return {
            "sites": sites,
            "use_model": bool(stored["use_model"]),
            **{name: dict(stored.get(name, {})) for name in MODULE_LISTS},
            "exclude_files": files.strings(stored.get("exclude_files", [])),
            "exclude_functions": files.strings(stored.get("exclude_functions", [])),
            "max_stack_growth": float(stored.get("max_stack_growth", DEFAULT_STACK_GROWTH)),
        }

    if content is None:
        return fields_of({"use_model": True, "inline": [], "keep_call": []})
    return files.parse_json(content, path, _VERSION, fields_of)


def render(fields: "dict[str, Any]") -> str:
    import json

    def keys(answer: bool) -> list[str]:
        sites = fields["sites"].items()
        return sorted(f"{key % 2**64:016x}" for key, inline in sites if inline == answer)

    plain, heuristic, model = (fields[name] for name in MODULE_LISTS)
    sources = module_match.shortened(model | heuristic | plain)
    heuristic = heuristic.keys() - plain.keys()
    # The other modules are stored only to tell them from their namesakes in those two lists.
    file_names = {name: module_match.file_name(name, source) for name, source in sources.items()}
    confusable = {file_names[name] for name in (*plain, *heuristic)}
    model = {name for name in model if file_names[name] in confusable} - heuristic - plain.keys()
    growth = fields["max_stack_growth"]
    content = {
        "version": _VERSION,
        "use_model": fields["use_model"],
        "exclude_files": fields["exclude_files"],
        "exclude_functions": fields["exclude_functions"],
        "max_stack_growth": "inf" if growth == float("inf") else growth,
        **{
            list_name: {name: sources[name] for name in sorted(names)}
            for list_name, names in zip(MODULE_LISTS, (plain, heuristic, model), strict=True)
        },
        "inline": keys(True),
        "keep_call": keys(False),
    }
    return json.dumps(content, indent=1) + "\n"
