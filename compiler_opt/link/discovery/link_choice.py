"""Chooses the links that make what the user ships."""

import dataclasses
import graphlib
import os
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

from compiler_opt.errors import UserError
from compiler_opt.link.spec import Archive, LinkSpec

_NOT_SHIPPED = re.compile(
    r"(lib)?((unit|perf|self|g|doc|run)?test(s|ing|er|suite|utils?)?|googletest|gmock|catch|cmocka"
    r"|(micro)?bench(es|marks?)?|examples?|samples?|demos?|fuzz(ers?|ing)?)"
)
_NAMES_SHOWN = 6


@dataclasses.dataclass(frozen=True)
class Choice:
    chosen: list[LinkSpec]
    """A shared library comes before the specs that use it."""
    skipped: list[LinkSpec]
    skipped_modules: set[str]


def choose(
    specs: Sequence[LinkSpec],
    archives: Sequence[Archive],
    sources: Mapping[str, Path],
    given: Collection[str] = (),
    targets: Sequence[str] = (),
    unshipped: Collection[str] = (),
    tools: Collection[str] = (),
    complete: bool = False,
) -> Choice:
    """`sources` has every module. `given` are the targets of the user's own commands.

    `unshipped` are targets that the build does not install, and `tools` those that only serve
    the build. With `complete`, `specs` and `archives` are all that the build makes.
    """
    top = os.path.commonpath([source.parent for source in sources.values()])

    def is_aside(name: str, modules: Sequence[str]) -> bool:
        """Whether this is a test, benchmark or example, going by its name or its sources'."""
        places = [str(sources[module].relative_to(top)) for module in modules]
        name = Path(name).name if name.startswith("/") else name
        return _sounds_aside(name) or (bool(places) and all(map(_sounds_aside, places)))

    if targets:
        named = _named(targets, [*(r.target for r in specs), *(a.name for a in archives)])
        wanted = {*given, *named}
        spare = set(sources).difference(*(a.modules for a in archives if a.name in named))
    else:
        products = [r for r in specs if r.modules and not is_aside(r.target, r.own_modules)]
        wanted = set(given) or {r.target for r in products}.difference(unshipped, tools)
        spare = {module for r in specs if r.target not in wanted for module in r.own_modules}
        spare.update(*(a.modules for a in archives if is_aside(a.name, a.modules)))
        spare.difference_update(*(a.modules for a in archives if not is_aside(a.name, a.modules)))
        tools_only = {archive for r in specs if r.target in tools for archive in r.archives}
        tools_only.difference_update(*(r.archives for r in specs if r.target not in tools))
        spare.update(*(archive.modules for archive in tools_only))
        if not wanted and spare == set(sources):
            # Firmware is not installed either.
            wanted = {r.target for r in products}.difference(tools)
            wanted = wanted or {r.target for r in specs if r.modules}
            spare = spare if products else set()
        spare |= _unused(_with_libraries(wanted, specs), archives, sources, complete)

    chosen = _with_libraries(wanted, specs)
    spare.difference_update(*(spec.modules for spec in chosen))
    return Choice(chosen, [r for r in specs if r.modules and r not in chosen], spare)


def _unused(
    chosen: Sequence[LinkSpec],
    archives: Sequence[Archive],
    sources: Mapping[str, Path],
    complete: bool,
) -> set[str]:
    """Modules that nothing takes in, and second objects of linked sources, as libtool makes."""
    linked = {sources[module] for spec in chosen for module in spec.modules}
    twins = {module for module, source in sources.items() if source in linked}
    unused = set(sources) if complete and chosen else twins
    return unused.difference(*(a.modules for a in archives if not twins.issuperset(a.modules)))


def listed(names: Iterable[str]) -> str:
    """Some names for a sentence."""
    every = list(names)
    more = f" and {len(every) - _NAMES_SHOWN} more" if len(every) > _NAMES_SHOWN else ""
    return ", ".join(every[:_NAMES_SHOWN]) + more


def _sounds_aside(path: str) -> bool:
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", path)
    return any(_NOT_SHIPPED.fullmatch(word.lower()) for word in words)


def _named(targets: Sequence[str], outputs: Sequence[str]) -> set[str]:
    """`uv`, `libuv`, `libuv.so` and `lib/libuv.so.1` all name the last."""
    found = set()
    for target in targets:
        pattern = re.compile(rf"(.*/)?(lib)?{re.escape(target)}(\.[^/]*)?")
        matches = [target] if target in outputs else list(filter(pattern.fullmatch, outputs))
        if not matches:
            advice = f"Choose from: {listed(outputs)}." if outputs else "Give --link_command."
            raise UserError(f"the build has no known link or library named {target}. {advice}")
        found.update(matches)
    return found


def _with_libraries(wanted: Collection[str], specs: Sequence[LinkSpec]) -> list[LinkSpec]:
    """A program does not ship without the build's shared libraries that it loads."""
    by_target = {spec.target: spec for spec in specs}
    needs: dict[str, list[str]] = {}
    pending = [target for target in by_target if target in wanted]
    for target in pending:
        if target not in needs:
            needs[target] = by_target[target].libraries
            pending += needs[target]
    try:
        return [by_target[target] for target in graphlib.TopologicalSorter(needs).static_order()]
    except graphlib.CycleError as error:
        raise UserError(
            f"the links of {listed(error.args[1][1:])} each need their own output. "
            "Give a link command that does not."
        ) from None
