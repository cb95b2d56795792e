"""Writes `policy.json`: sorted, with a line for each function, so that its diffs are small."""

import collections
import json
import math
from typing import Any

from compiler_opt.clang import function_level
from compiler_opt.policy import module_match
from compiler_opt.policy.exceptions import Exceptions
from compiler_opt.policy.notes import INLINING, ORDER, Notes
from compiler_opt.policy.policy import BY_HEURISTIC, BY_MODEL, PLAIN
from compiler_opt.policy.policy_file import AT_OS, INLINE, KEEP, LEVEL, SKIP, TRAINED, VERSION
from compiler_opt.policy.scope import Scope

Fields = dict[str, Any]


def fields(
    model_file: str, scope: Scope, exceptions: Exceptions | None, notes: Notes | None = None
) -> Fields:
    """Those of one policy. Without `exceptions`, it is one that has not been tuned."""
    own: Fields = {"model": model_file, "clang": scope.clang}
    own |= {"targets": list(scope.targets), "levels": list(scope.levels)}
    if scope.thinlto_back_ends:
        own["thinlto_back_ends"] = True
    own |= {f"trained_on_{n}": list(getattr(scope, n)) for n in TRAINED if getattr(scope, n)}
    if exceptions is None:
        return own
    percent = round(100 * exceptions.max_stack_growth, 9)
    own |= {
        "inliner": _inliner(exceptions.use_model),
        "exclude_files": list(exceptions.exclude_files),
        "exclude_functions": list(exceptions.exclude_functions),
        "max_stack_growth": percent if math.isfinite(percent) else "inf",
    }
    if exceptions.languages:
        own["languages"] = {
            language: {"inliner": _inliner(use_model), "options": list(options)}
            for language, (use_model, options) in sorted(exceptions.languages.items())
        }
    return own | {"modules": _modules(exceptions, notes or Notes())}


def render(own: Fields) -> str:
    return _text({"version": VERSION, **own}) + "\n"


def _inliner(use_model: bool) -> str:
    return BY_MODEL if use_model else BY_HEURISTIC


def _modules(exceptions: Exceptions, notes: Notes) -> Fields:
    """A choice whose place is not known goes under a module without a name."""
    options: dict[str, Fields] = collections.defaultdict(dict)
    functions: dict[str, dict[str, Fields]] = collections.defaultdict(dict)

    def add(place: tuple[str, str], choice: str, subject: int | str, what: str) -> None:
        module, function = place
        saved = round(notes.saved.get((subject, what), 0))
        functions[module].setdefault(function, {})[choice] = saved

    for key, inline in exceptions.sites.items():
        choice = f"{INLINE if inline else KEEP} {key % 2**64:016x}"
        add(notes.places.get(key, ("", "")), choice, key, INLINING)
    for function, skips in exceptions.skips.items():
        for skip in skips:
            add(notes.places.get(function, ("", function)), f"{SKIP} {skip}", function, skip)
    for function, order in exceptions.orders.items():
        choice = " ".join(map(str, [ORDER, *order]))
        add(notes.places.get(function, ("", function)), choice, function, ORDER)
    for name, own in exceptions.options.items():
        for option in own:
            if symbol := function_level.symbol_in(option):
                add((name, symbol), f"{LEVEL} {AT_OS}", name, option)
            else:
                options[name][option] = round(notes.saved.get((name, option), 0))

    inliners = dict.fromkeys(exceptions.heuristic_modules, BY_HEURISTIC)
    inliners |= dict.fromkeys(exceptions.plain_modules, PLAIN)
    numbers = {name: each for name, each in exceptions.pass_numbers.items() if each}
    modules: Fields = {}
    for name, source in _sources({*inliners, *options, *functions, *numbers}, exceptions, notes):
        entry: Fields = {
            "inliner": inliners.get(name),
            "options": dict(sorted(options[name].items())),
            "functions": {f: dict(sorted(c.items())) for f, c in sorted(functions[name].items())},
            "pass_numbers": numbers.get(name),
            "code_digest": name in numbers and exceptions.code_digests.get(name),
        }
        modules[name] = {"source": source} | {key: each for key, each in entry.items() if each}
    return modules


def _sources(listed: set[str], exceptions: Exceptions, notes: Notes) -> list[tuple[str, str]]:
    """The listed modules and those that could be mistaken for them, in the order of the sources."""
    known = {name: notes.sources.get(name, "") for name in listed}
    known |= {**exceptions.model_modules, **exceptions.heuristic_modules}
    sources = module_match.shortened({**known, **exceptions.plain_modules})
    confusable = {module_match.file_name(name, sources[name]) for name in listed}
    kept = (each for each in sources.items() if module_match.file_name(*each) in confusable)
    return sorted(kept, key=lambda each: each[::-1])


def _text(value: object, indent: str = "") -> str:
    """JSON in which a table of numbers takes one line."""
    if not isinstance(value, dict) or all(isinstance(each, int) for each in value.values()):
        return json.dumps(value)
    lines = (f"{indent} {json.dumps(k)}: {_text(v, indent + ' ')}" for k, v in value.items())
    return "{\n" + ",\n".join(lines) + f"\n{indent}}}"
