"""Reads `policy.json`, which holds all of a policy but its weights. See docs/policy-files.md.

Each function here takes the fields of one policy: the file's own, or those under "link". Clang gets
the choices as options, so anything that a search could not have chosen is refused.
"""

from compiler_opt.clang import allocation_order, function_level, passes, size_options
from compiler_opt.policy import files
from compiler_opt.policy.exceptions import Exceptions
from compiler_opt.policy.notes import INLINING, ORDER, Choice, Notes
from compiler_opt.policy.policy import BY_HEURISTIC, BY_MODEL, PLAIN
from compiler_opt.policy.scope import Scope

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    Fields = dict[str, Any]

VERSION = 1
# The first word of each choice that is listed under a function.
INLINE, KEEP, SKIP, LEVEL = "inline", "keep", "skip", "level"
AT_OS = "-Os"
# The fields of `Scope` that only a trainer sets.
TRAINED = ("languages", "c_files")

_SKIPS = frozenset(passes.SKIPS)
_SIGN = 2**63


def scope(fields: "Fields") -> Scope:
    levels, targets = (files.strings(fields[name]) for name in ("levels", "targets"))
    made_for = Scope(levels, targets, str(fields["clang"]), bool(fields.get("thinlto_back_ends")))
    return made_for.replace(
        **{n: files.strings(fields.get(f"trained_on_{n}", [])) for n in TRAINED}
    )


def is_tuned(fields: "Fields") -> bool:
    return "inliner" in fields


def exceptions(fields: "Fields") -> Exceptions:
    if not is_tuned(fields):
        return Exceptions()
    lists: dict[str, dict[str, str]] = {BY_MODEL: {}, BY_HEURISTIC: {}, PLAIN: {}}
    sites, orders, options, numbers, digests = {}, {}, {}, {}, {}
    skips: dict[str, set[str]] = {}
    for name, module in fields["modules"].items():
        if name:
            lists[module.get("inliner", BY_MODEL)][name] = str(module["source"])
        own = list(map(_option, module.get("options", ())))
        for function, choices in module.get("functions", {}).items():
            for choice in choices:
                kind, _, value = choice.partition(" ")
                if kind == SKIP and value in _SKIPS:
                    skips.setdefault(function, set()).add(value)
                elif kind in (INLINE, KEEP):
                    sites[_site_key(value)] = kind == INLINE
                elif kind == ORDER:
                    orders[function] = tuple(map(int, value.split()))
                elif (kind, value) == (LEVEL, AT_OS) and function_level.allows(function):
                    own.append(function_level.option(function))
                else:
                    raise ValueError(f"{choice} is not a choice that a policy may make")
        if own:
            options[name] = tuple(sorted(own))
        if "pass_numbers" in module:
            numbers[name] = " ".join(str(int(each)) for each in module["pass_numbers"].split())
            digests[name] = str(module.get("code_digest", ""))
    return Exceptions(
        sites,
        _uses_model(fields),
        lists[PLAIN],
        lists[BY_HEURISTIC],
        lists[BY_MODEL],
        files.strings(fields["exclude_files"]),
        files.strings(fields["exclude_functions"]),
        float(fields["max_stack_growth"]) / 100,
        options,
        numbers,
        digests,
        {function: tuple(sorted(each)) for function, each in skips.items()},
        orders,
        {
            language: (_uses_model(own), tuple(map(_option, own["options"])))
            for language, own in fields.get("languages", {}).items()
        },
    )


def notes(fields: "Fields") -> Notes:
    saved: dict[Choice, float] = {}
    places: dict[int | str, tuple[str, str]] = {}
    modules = fields.get("modules", {})
    for name, module in modules.items():
        saved |= {(name, option): float(size) for option, size in module.get("options", {}).items()}
        for function, choices in module.get("functions", {}).items():
            for choice, size in choices.items():
                kind, _, value = choice.partition(" ")
                if kind == LEVEL:
                    saved[name, function_level.option(function)] = float(size)
                    continue
                subject = _site_key(value) if kind in (INLINE, KEEP) else function
                saved[subject, {SKIP: value, ORDER: ORDER}.get(kind, INLINING)] = float(size)
                places[subject] = name, function
    return Notes(saved, places, {name: module["source"] for name, module in modules.items()})


def _uses_model(fields: "Fields") -> bool:
    if fields["inliner"] not in (BY_MODEL, BY_HEURISTIC):
        raise ValueError(f'"inliner" must be {BY_MODEL} or {BY_HEURISTIC}')
    return fields["inliner"] == BY_MODEL


def _option(text: str) -> str:
    if text != allocation_order.OPTION and text not in size_options.OPTIONS:
        raise ValueError(f"{text} is not an option that a policy may set")
    return text


def _site_key(digits: str) -> int:
    if not 0 <= (key := int(digits, 16)) < 2 * _SIGN:
        raise ValueError(f"{digits} is not the key of a call site")
    return (key ^ _SIGN) - _SIGN
