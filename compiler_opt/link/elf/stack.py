"""The worst stack depth along direct calls, and where it grew between two builds."""

import collections
import heapq
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from compiler_opt.link.elf import call_graph
from compiler_opt.link.elf.call_graph import Node
from compiler_opt.link.elf.functions import Name

# An entry point may always grow by this much.
ALLOWED_BYTES = 16
_NUMBERED = re.compile(rb"(.+)\.(\d+)")


class Depth(NamedTuple):
    # The deepest path, with each function of a recursion on it once.
    bytes: int
    # The deepest path through a frame whose size is known only at run time, if there is one.
    dynamic: int | None
    is_recursive: bool


class Stack:
    """The depth below each function of a call graph.

    Outside recursion, depth(f) = max(frame(f), bytes at a call + depth(callee) over f's calls).
    Functions that call each other form a group with one depth: the most that a path can take if it
    passes through all of them once.
    """

    def __init__(self, nodes: Sequence[Node]) -> None:
        self.nodes = tuple(nodes)
        self.index = {name: index for index, node in enumerate(nodes) for name in node.names}
        self.groups = call_graph.components([[to for to, _ in node.calls] for node in nodes])
        self.group_of = [0] * len(nodes)
        # The bytes that a function has on the stack when it calls on within its group.
        self.per_level = [0] * len(nodes)
        self._depths: list[Depth] = []
        for number, members in enumerate(self.groups):
            for member in members:
                self.group_of[member] = number
            inside = set(members)
            for member in members:
                within = (held for to, held in nodes[member].calls if to in inside)
                self.per_level[member] = max([0, *within])
            self._depths.append(self._measure(number))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Stack) and self.nodes == other.nodes

    def depth(self, index: int) -> Depth:
        return self._depths[self.group_of[index]]

    def level(self, group: int) -> int:
        """The bytes for one level of the group's recursion, or 0."""
        return sum(self.per_level[member] for member in self.groups[group])

    def deeper_than(self, limits: Mapping[int, int], dynamic: bool = False) -> Iterator[int]:
        """The functions on the paths that take more than their first function's limit."""
        left: dict[int, int] = {}
        waiting: list[int] = []

        def reach(group: int, limit: int) -> None:
            depth = self._depths[group].dynamic if dynamic else self._depths[group].bytes
            if depth is not None and depth > limit:
                if group not in left:
                    heapq.heappush(waiting, -group)  # Callers come first.
                left[group] = min(limit, left.get(group, limit))

        for index, limit in limits.items():
            reach(self.group_of[index], limit)
        while waiting:
            group = -heapq.heappop(waiting)
            yield from self.groups[group]
            for callee, held in self._exits(group):
                reach(callee, left[group] - held)

    def _exits(self, group: int) -> Iterator[tuple[int, int]]:
        """The group that each call out of this one leads to, and the bytes held by then."""
        level = self.level(group)
        for member in self.groups[group]:
            for to, held in self.nodes[member].calls:
                if self.group_of[to] != group:
                    yield self.group_of[to], level - self.per_level[member] + held

    def _measure(self, group: int) -> Depth:
        level, members = self.level(group), self.groups[group]
        own = (level + max(0, self.nodes[each].frame - self.per_level[each]) for each in members)
        exits = [(held, self._depths[callee]) for callee, held in self._exits(group)]
        deepest = max([*own, *(held + below.bytes for held, below in exits)])
        dynamic = [held + below.dynamic for held, below in exits if below.dynamic is not None]
        if any(self.nodes[member].is_dynamic for member in members):
            dynamic.append(deepest)
        is_recursive = level > 0 or any(below.is_recursive for _, below in exits)
        return Depth(deepest, max(dynamic, default=None), is_recursive)


class Entry(NamedTuple):
    name: Name
    # Its index in each build.
    plain: int
    changed: int


def entries(plain: Stack, changed: Stack) -> list[Entry]:
    """The functions that both builds have and that are an entry point in either."""
    found: dict[tuple[int, int], Name] = {}
    old, new = _numbered_entries(plain), _numbered_entries(changed)
    renamed: dict[Name, Name] = {}
    for family in old.keys() | new.keys():
        if len(old[family]) == len(new[family]):
            renamed |= zip(old[family], new[family], strict=True)
    taken = set(renamed.values())
    for name, before in plain.index.items():
        if name in taken and name not in renamed:
            continue
        after = changed.index.get(renamed.get(name, name))
        if after is not None and (plain.nodes[before].is_entry or changed.nodes[after].is_entry):
            found.setdefault((before, after), name)
    return [Entry(name, *pair) for pair, name in found.items()]


def _numbered_entries(stack: Stack) -> dict[Name, list[Name]]:
    """Full LTO renames static namesakes to `NAME.N`. Their order is stable, but N is not."""
    numbered = []
    for name, index in stack.index.items():
        if name.file and stack.nodes[index].is_entry:
            match = _NUMBERED.fullmatch(name.symbol)
            base, number = (match[1], int(match[2])) if match else (name.symbol, -1)
            numbered.append((number, name._replace(symbol=base), name))
    families = collections.defaultdict(list)
    for _, family, name in sorted(numbered):
        families[family].append(name)
    return families


def limit(before: int, growth: float) -> int:
    return before + max(ALLOWED_BYTES, int(before * growth))


class Recursion(NamedTuple):
    name: Name
    before: int
    after: int
    # The functions of the changed build that take the bytes.
    members: list[int]


def grown_recursions(plain: Stack, changed: Stack, growth: float) -> Iterator[Recursion]:
    """The recursions that take more per level. `ALLOWED_BYTES` would add up, so do not apply."""
    for group, members in enumerate(changed.groups):
        if not (after := changed.level(group)):
            continue
        pairs = [
            Entry(name, plain.index[name], member)
            for member in sorted(members)
            for name in changed.nodes[member].names
            if name in plain.index
        ]
        before = sum(map(plain.level, {plain.group_of[pair.plain] for pair in pairs}))
        if after > before * (1 + growth):
            name = pairs[0].name if pairs else changed.nodes[members[0]].names[0]
            yield Recursion(name, before, after, members)
            continue
        # A saving on one cycle of the group must not hide growth on another.
        for pair in pairs:
            after = changed.per_level[pair.changed]
            if after > plain.per_level[pair.plain] * (1 + growth):
                before = _with_inlined(plain, changed, pair)
                if after > before * (1 + growth):
                    yield Recursion(pair.name, before, after, [pair.changed])


def _with_inlined(plain: Stack, changed: Stack, pair: Entry) -> int:
    """The plain build's bytes per level in a function and the callees that it has since lost."""
    kept = _callees(changed, pair.changed)
    merged, waiting = {pair.plain}, [pair.plain]
    while waiting:
        for to, _ in plain.nodes[waiting.pop()].calls:
            inside = plain.group_of[to] == plain.group_of[pair.plain]
            if inside and to not in merged and kept.keys().isdisjoint(plain.nodes[to].names):
                merged.add(to)
                waiting.append(to)
    return sum(plain.per_level[each] for each in merged)


def causes(plain: Stack, changed: Stack, path: Iterable[int]) -> set[bytes]:
    """The symbols of the functions on a path of the changed build that differ from the plain one.

    Callees that one gained or lost count too, since the call may have been in a third function
    that both builds inline into it.
    """
    found: set[bytes] = set()
    everything: set[bytes] = set()
    for index in path:
        node, after = changed.nodes[index], _callees(changed, index)
        everything.update(node.symbols)
        for name, symbol in zip(node.names, node.symbols, strict=True):
            if (old := plain.index.get(name)) is None:
                found.add(symbol)
                continue
            before = _callees(plain, old)
            other = {callee for callee, _ in before.items() ^ after.items()}
            frames = {(each.frame, each.is_dynamic) for each in (node, plain.nodes[old])}
            if other or len(frames) > 1:
                found.add(symbol)
                found.update(
                    callee.symbol
                    for callee in other
                    if len(before.get(callee, ())) != len(after.get(callee, ()))
                )
    return found or everything


def _callees(stack: Stack, index: int) -> dict[Name, tuple[int, ...]]:
    """The bytes held at each call, by callee."""
    held: dict[Name, list[int]] = {}
    for to, amount in stack.nodes[index].calls:
        for name in stack.nodes[to].names:
            held.setdefault(name, []).append(amount)
    return {name: tuple(sorted(amounts)) for name, amounts in held.items()}
