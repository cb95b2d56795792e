"""Splits the difference between two links of a program among its causes.

A cause is one change, or one callee's changed decisions. It touches the functions that it altered,
whatever those were inlined into, and those that appear, vanish or change their fold as a result:

    saved(cause) = sum over touched functions of (charge before - charge after) / causes touching it

where a function's charge is its part of the copy that the linker kept: nothing if an untouched
function keeps that copy alive anyway, else an equal part. So a decision that breaks a fold pays
for the whole new copy, and one that removes a folded function saves nothing.
"""

import collections
import dataclasses
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeVar

from compiler_opt.build.build import Build, CallGraph
from compiler_opt.link.image import Layout, Placement

Cause = TypeVar("Cause", bound=Hashable)

# How far a broken fold is followed up the call graph.
_CASCADE_DEPTH = 4


class Reach(NamedTuple):
    """The functions whose code a cause changed, and those that it may have removed or added."""

    callers: Iterable[int]
    callees: Iterable[int]
    # Functions that changed only after all inlining, so that their inlined copies did not.
    only_themselves: Iterable[int] = ()


@dataclasses.dataclass
class Credit:
    saved: float = 0
    # Bytes of functions that other causes touched too, so that the split is a guess.
    disputed: float = 0


# Functions that lie together in both links move as one: aliases, and folds that held.
_Move = tuple[Placement | None, Placement | None]


def between(reaches: Mapping[Cause, Reach], before: Build, after: Build) -> dict[Cause, Credit]:
    return assign(reaches, before.layout, after.layout, (before.graph, after.graph))


def assign(
    reaches: Mapping[Cause, Reach], before: Layout, after: Layout, graphs: Sequence[CallGraph]
) -> dict[Cause, Credit]:
    """`graphs` are the call graphs of the two builds."""
    moves: dict[_Move, list[int]] = collections.defaultdict(list)
    for function in {**before, **after}:
        moves[before.get(function), after.get(function)].append(function)
    touched = _touched(reaches, graphs)
    _spread_to_side_effects(touched, reaches, moves, graphs)
    causes = {
        move: {cause for function in functions for cause in touched.get(function, ())}
        for move, functions in moves.items()
    }

    saved: dict[_Move, float] = collections.defaultdict(float)
    for side, sign in ((0, 1), (1, -1)):
        sharers: dict[Placement, list[_Move]] = collections.defaultdict(list)
        for move in moves:
            if copy := move[side]:
                sharers[copy].append(move)
        for copy, group in sharers.items():
            if all(causes[move] for move in group):
                for move in group:
                    saved[move] += sign * copy.size / len(group)

    credits = {cause: Credit() for cause in reaches}
    for move, amount in saved.items():
        count = len(causes[move])
        for cause in causes[move]:
            credits[cause].saved += amount / count
            credits[cause].disputed += abs(amount) * (count - 1) / count
    return credits


def _touched(reaches: Mapping[Cause, Reach], graphs: Sequence[CallGraph]) -> dict[int, set[Cause]]:
    touched: dict[int, set[Cause]] = collections.defaultdict(set)
    for cause, reach in reaches.items():
        pending = list(reach.callers)
        # Inlining a callee's last call but one makes the last one worth inlining, and conversely.
        for callee in reach.callees:
            before, after = (set(graph.inlined_into.get(callee, ())) for graph in graphs)
            pending += before ^ after
        for function in graphs[0].holders(pending, *graphs[1:]).union(reach.only_themselves):
            touched[function].add(cause)
    return dict(touched)


def _spread_to_side_effects(
    touched: dict[int, set[Cause]],
    reaches: Mapping[Cause, Reach],
    moves: Mapping[_Move, list[int]],
    graphs: Sequence[CallGraph],
) -> None:
    """Finds causes for functions that changed although no changed decision is in their body."""
    destinations = collections.Counter(old for old, _ in moves)
    origins = collections.Counter(new for _, new in moves)
    came_or_went, altered = set(), set()
    for (old, new), functions in moves.items():
        if old is None or new is None:
            came_or_went.update(functions)
        elif old.size != new.size or destinations[old] > 1 or origins[new] > 1:
            altered.update(functions)

    for cause, reach in reaches.items():
        for callee in came_or_went.intersection(reach.callees):
            touched.setdefault(callee, set()).add(cause)

    for _ in range(_CASCADE_DEPTH):
        found: dict[int, set[Cause]] = collections.defaultdict(set)
        for graph in graphs:
            for function in came_or_went - touched.keys():
                for caller in graph.called_by.get(function, ()):
                    found[function].update(touched.get(caller, ()))
            for callee in touched.keys() & (altered | came_or_went):
                for caller in graph.called_by.get(callee, ()):
                    if caller in altered and caller not in touched:
                        found[caller].update(touched[callee])
        if not any(found.values()):
            break
        touched.update((function, causes) for function, causes in found.items() if causes)
