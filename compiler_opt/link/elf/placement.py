"""Which output section each function of an ELF image is in, and the calls between sections."""

import collections
import dataclasses
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from compiler_opt.link.elf import elf
from compiler_opt.link.elf.call_graph import Node
from compiler_opt.link.elf.frames import Frame
from compiler_opt.link.elf.functions import Function, Name

_STUBS = re.compile(r"\.i?plt(\..*)?|\.glink|\.MIPS\.stubs")
# A static glibc brings the last one.
_CHOSEN_BY_COMPILER = re.compile(
    r"\.(init|fini|l?text(\.(startup|exit|hot|unlikely|split|unknown))?)|__libc_\w*freeres_fn"
)
# Outlined functions are numbered anew in each build.
OUTLINED = Name(b"outlined code")


class Crossing(NamedTuple):
    caller: Name
    caller_section: str
    callee: Name
    callee_section: str


@dataclasses.dataclass(frozen=True)
class CodeSections:
    main: str
    # The section and size of each function outside the main section.
    placed: dict[Name, tuple[str, int]]
    # The other functions, or None if the image has only the main section.
    unplaced: frozenset[Name] | None
    # How many places make each call between sections, or None if the calls were not read.
    crossings: dict[Crossing, int] | None
    # The symbols at each end of a crossing. For outlined code, those of all that share it.
    involved: dict[Crossing, set[frozenset[bytes]]]

    def section_of(self, name: Name) -> str | None:
        """None if the image has no such function. With one section, it is taken to have all."""
        if name in self.placed:
            return self.placed[name][0]
        return self.main if self.unplaced is None or name in self.unplaced else None


def section_names(image: elf.Elf, hosted: bool) -> tuple[str, dict[int, str]]:
    """The main code section, and by index the name under which each code section counts."""
    code = {
        index: section
        for index, section in enumerate(image.sections)
        if section.is_code and not _STUBS.fullmatch(section.name)
    }
    copied = image.copied()
    main = max(
        code,
        key=lambda i: (code[i].name.startswith((".text", "text")), i not in copied, code[i].size),
        default=None,
    )
    if main is None:
        return "", {}
    names = {index: section.name for index, section in code.items()}
    if hosted:
        # The compiler's own sections count as one, unless only some of them are copied to RAM.
        usual = [
            index
            for index in code
            if _CHOSEN_BY_COMPILER.fullmatch(names[index]) and (index in copied) == (main in copied)
        ]
        names |= dict.fromkeys(usual, ".text")
    return names[main], names


def read(
    image: elf.Elf,
    main: str,
    names: dict[int, str],
    functions: Sequence[Function],
    graph: tuple[Sequence[Frame], Sequence[Node]] | None,
) -> CodeSections:
    placed: dict[Name, tuple[str, int]] = {}
    unplaced: set[Name] = set()
    if len(set(names.values())) <= 1:
        return CodeSections(main, placed, None, {}, {})
    for function in functions:
        if function.section in names and not function.is_outlined and function.thunk_for is None:
            if names[function.section] == main:
                unplaced.update(function.names)
            else:
                size = (function.end - function.start) * function.is_sized
                placed |= dict.fromkeys(function.names, (names[function.section], size))
    if not functions:
        # Without symbols, a whole section stands for its functions.
        for index, name in names.items():
            if name != main:
                placed[Name(b"the code", number=index)] = (name, image.sections[index].size)
    if graph is None:
        return CodeSections(main, placed, frozenset(unplaced), None, {})
    counts: collections.Counter[Crossing] = collections.Counter()
    involved: dict[Crossing, set[frozenset[bytes]]] = {}
    for crossing, symbols in _crossings(names, functions, *graph):
        counts[crossing] += 1
        involved.setdefault(crossing, set()).update(symbols)
    return CodeSections(main, placed, frozenset(unplaced), dict(counts), involved)


def _crossings(
    names: dict[int, str],
    functions: Sequence[Function],
    frames: Sequence[Frame],
    nodes: Sequence[Node],
) -> Iterator[tuple[Crossing, list[frozenset[bytes]]]]:
    # Any function that calls a piece of outlined code may have caused its outlining.
    sharers: dict[int, list[bytes]] = collections.defaultdict(list)
    for frame, node in zip(frames, nodes, strict=True):
        for index in frame.outlined:
            if functions[index].is_outlined:
                sharers[index] += node.symbols
    shared = {index: frozenset(symbols) for index, symbols in sharers.items()}
    for function, frame, node in zip(functions, frames, nodes, strict=True):
        here = names.get(function.section)
        for index in [*(to for to, _ in node.calls), *frame.outlined]:
            callee = functions[index]
            there = names.get(callee.section)
            if here and there and here != there:
                name = OUTLINED if callee.is_outlined else callee.names[0]
                symbols = [frozenset(node.symbols), shared.get(index) or frozenset(callee.symbols)]
                for caller in node.names:
                    yield Crossing(caller, here, name, there), symbols
