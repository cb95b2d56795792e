"""The direct calls between the functions of an ELF image, and its entry points."""

import collections
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from compiler_opt.link.elf import elf
from compiler_opt.link.elf.frames import Frame
from compiler_opt.link.elf.functions import Function, Name

_UNWIND = (".eh_frame", ".ARM.ex", ".gcc_except_table")


class Node(NamedTuple):
    """A function. The node of a thunk or of outlined code has no names, and nothing calls it."""

    names: tuple[Name, ...]
    symbols: tuple[bytes, ...]
    frame: int
    is_dynamic: bool
    is_entry: bool
    # For each call: the callee's index, and the bytes that the caller has on the stack by then.
    calls: tuple[tuple[int, int], ...]


def build(image: elf.Elf, functions: Sequence[Function], frames: Sequence[Frame]) -> list[Node]:
    """A node for each function, in the same order."""
    thunks = _thunks(functions, frames)

    def beyond_thunks(index: int) -> list[int]:
        return thunks.get(index, [index])

    hidden = {*thunks, *(index for index, each in enumerate(functions) if each.is_outlined)}
    hidden.update(index for frame in frames for index in frame.outlined)
    calls = [
        ()
        if index in hidden
        else tuple((end, depth) for to, depth in frame.calls for end in beyond_thunks(to))
        for index, frame in enumerate(frames)
    ]
    taken = set(_stored_addresses(image, functions))
    taken.update(to for i, frame in enumerate(frames) if i not in hidden for to in frame.mentions)
    taken = {end for index in taken for end in beyond_thunks(index)}
    # Functions that only call each other are reached from outside, if at all.
    for members in components([[to for to, _ in each] for each in calls], only_uncalled=True):
        if taken.isdisjoint(members):
            taken.update(members)
    return [
        Node(
            () if index in hidden else tuple(function.names),
            () if index in hidden else tuple(function.symbols),
            frame.size,
            frame.is_dynamic,
            index in taken and index not in hidden,
            calls[index],
        )
        for index, (function, frame) in enumerate(zip(functions, frames, strict=True))
    ]


def components(edges: Sequence[Sequence[int]], only_uncalled: bool = False) -> list[list[int]]:
    """The strongly connected components, callees first, by Tarjan's algorithm."""
    finished = len(edges) + 1
    order = [0] * len(edges)
    lowest = [0] * len(edges)
    found: list[list[int]] = []
    open_nodes: list[int] = []
    count = 0
    for root in range(len(edges)):
        path = [] if order[root] else [(root, iter(edges[root]))]
        while path:
            node, callees = path[-1]
            if not order[node]:
                order[node] = lowest[node] = count = count + 1
                open_nodes.append(node)
            for callee in callees:
                if not order[callee]:
                    path.append((callee, iter(edges[callee])))
                    break
                lowest[node] = min(lowest[node], order[callee])
            else:
                path.pop()
                if path:
                    lowest[path[-1][0]] = min(lowest[path[-1][0]], lowest[node])
                if lowest[node] == order[node]:
                    found.append([])
                    while order[node] != finished:
                        found[-1].append(open_nodes.pop())
                        order[found[-1][-1]] = finished
    if not only_uncalled:
        return found
    home = {node: number for number, members in enumerate(found) for node in members}
    called = {home[to] for node, each in enumerate(edges) for to in each if home[to] != home[node]}
    return [members for number, members in enumerate(found) if number not in called]


def _thunks(functions: Sequence[Function], frames: Sequence[Frame]) -> dict[int, list[int]]:
    """Where each thunk leads: by its code or, if that says nothing, by its name."""
    named: dict[bytes, list[int]] = collections.defaultdict(list)
    for index, function in enumerate(functions):
        for symbol in function.symbols:
            named[symbol].append(index)
    thunks = {
        index: [to for to, _ in frames[index].calls[:1]] or named.get(target, [])
        for index, function in enumerate(functions)
        if (target := function.thunk_for) is not None
    }
    # A thunk may lead to another.
    return {
        index: [end for to in targets for end in thunks.get(to, [to])]
        for index, targets in thunks.items()
    }


def _stored_addresses(image: elf.Elf, functions: Sequence[Function]) -> Iterator[int]:
    """The image's entry, and the functions that a word of data or a relocation points to."""
    starts = {function.start: index for index, function in enumerate(functions)}
    if (entry := image.code_address(image.entry)) in starts:
        yield starts[entry]
    width = image.word_bytes
    code: dict[int, list[Function]] = collections.defaultdict(list)
    for function in functions:
        if function.is_sized:
            code[function.section].append(function)
    wanted = np.array([start for start in starts if start], np.uint64)
    found = [np.zeros(0, np.uint64)]
    for index, section in enumerate(image.sections):
        if not section.is_loaded or section.type == elf.NOBITS or section.name.startswith(_UNWIND):
            continue
        skipped = -section.address % width
        data = image.data(index)[skipped:]
        words = np.frombuffer(data, f"{image.order}u{width}", len(data) // width).astype(np.uint64)
        # Skip the constants among the code. `Frame.mentions` has those that an instruction loads.
        for function in code[index]:
            first, last = (at - section.address for at in (function.start, function.end))
            words[first // width : last // width] = 0
        if image.machine == "EM_ARM":
            words &= ~np.uint64(1)
        found.append(words)
    for word in np.intersect1d(np.concatenate(found), wanted).tolist():
        yield starts[word]
