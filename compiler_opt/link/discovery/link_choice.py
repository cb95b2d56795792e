"""Chooses the links that make what the user ships."""

import dataclasses
import graphlib
import os
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

from compiler_opt.errors import UserError
from compiler_opt.link.spec import Archive, LinkSpec, modules_in

_NOT_SHIPPED = re.compile(
    r"(lib)?((unit|perf|self|g|doc|run)?test(s|ing|er|suite|utils?)?|googletest|gmock|catch|cmocka"
    r"|(micro)?bench(es|marks?)?|examples?|samples?|demos?|fuzz(ers?|ing)?)"
)
_NAMES_SHOWN = 6


@dataclasses.dataclass(frozen=True)
class Choice:
    chosen: list[LinkSpec]
    """A shared library comes before the links that use it."""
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

    def is_test_like(name: str, modules: Sequence[str]) -> bool:
        """Whether its name, or the path of each of its sources, suggests a test or an example."""
        places = [str(sources[module].relative_to(top)) for module in modules]
        name = Path(name).name if name.startswith("/") else name
        return _sounds_like_test(name) or (bool(places) and all(map(_sounds_like_test, places)))

    if targets:
        named = _named(targets, [*(s.target for s in specs), *(a.name for a in archives)])
        wanted = {*given, *named}
        skipped = set(sources).difference(*(a.modules for a in archives if a.name in named))
    else:
        products = [s for s in specs if s.modules and not is_test_like(s.target, s.own_modules)]
        wanted = set(given) or {s.target for s in products}.difference(unshipped, tools)
        skipped = {module for s in specs if s.target not in wanted for module in s.own_modules}
        # A module stays if any archive that is not for tests holds it.
        for_tests = [a for a in archives if is_test_like(a.name, a.modules)]
        skipped.update(modules_in(for_tests))
        skipped.difference_update(modules_in(a for a in archives if a not in for_tests))
        # But an archive that only the build's own tools use is not shipped.
        tools_only = {archive for s in specs if s.target in tools for archive in s.archives}
        tools_only.difference_update(*(s.archives for s in specs if s.target not in tools))
        skipped.update(modules_in(tools_only))
        if not wanted and skipped == set(sources):
            # That would leave nothing, as when Automake does not install firmware. Take more.
            wanted = {s.target for s in products}.difference(tools)
            wanted = wanted or {s.target for s in specs if s.modules}
            skipped = skipped if products else set()
        skipped |= _unused(_with_libraries(wanted, specs), archives, sources, complete)

    chosen = _with_libraries(wanted, specs)
    skipped.difference_update(*(spec.modules for spec in chosen))
    return Choice(chosen, [s for s in specs if s.modules and s not in chosen], skipped)


def _unused(
    chosen: Sequence[LinkSpec],
    archives: Sequence[Archive],
    sources: Mapping[str, Path],
    complete: bool,
) -> set[str]:
    """The modules that nothing uses, and libtool's second objects of sources that are linked."""
    linked = {sources[module] for spec in chosen for module in spec.modules}
    repeats = {module for module, source in sources.items() if source in linked}
    unused = set(sources) if complete and chosen else repeats
    return unused.difference(*(a.modules for a in archives if not repeats.issuperset(a.modules)))


def listed(names: Iterable[str]) -> str:
    """The first few names and how many more there are, for a sentence."""
    every = list(names)
    more = f" and {len(every) - _NAMES_SHOWN} more" if len(every) > _NAMES_SHOWN else ""
    return ", ".join(every[:_NAMES_SHOWN]) + more


def _sounds_like_test(path: str) -> bool:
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
