"""Reads a linked program for what a policy must not change, and compares two builds of it."""

import collections
import dataclasses
import functools
import io
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from compiler_opt.clang import tools
from compiler_opt.clang.toolchain import Toolchain
from compiler_opt.link import sizes, undefined
from compiler_opt.link.elf import call_graph, elf, frames, functions, placement, stack
from compiler_opt.link.elf.functions import Name
from compiler_opt.link.elf.instructions import ARCHITECTURES
from compiler_opt.link.formats import Format
from compiler_opt.link.image import symbol_id
from compiler_opt.process.cancellation import CancellationManager

# Each violation takes a walk of the call graph, so beyond this many, entry points share one.
_ENTRIES_NAMED = 20


@dataclasses.dataclass(frozen=True)
class Violation:
    # One clause for the user.
    text: str
    # The symbol ids of the functions whose inlining, as caller or callee, may be the cause.
    functions: frozenset[int]


@dataclasses.dataclass(frozen=True)
class Image:
    name: str
    flash_bytes: int
    # None unless the image is ELF.
    ram_bytes: int | None = None
    sections: placement.CodeSections | None = None
    # None if it was not asked for, or cannot be read.
    depths: stack.Stack | None = None
    # Why its calls and frames cannot be read, as a clause, or "".
    unreadable: str = ""


@dataclasses.dataclass(frozen=True)
class Inspection:
    # The symbol ids of the functions that the link put in a code section other than the main one.
    placed: frozenset[int]
    bare_metal: bool
    symbols: undefined.Undefined
    images: tuple[Image, ...]
    # The demangled form of the symbols that a violation or the report is likely to name.
    demangled: dict[bytes, str]
    # The symbols of each system library that the program may be linked with.
    libraries: Sequence[frozenset[bytes]]

    @property
    def unchecked(self) -> tuple[str, ...]:
        """Why the stack and the calls between sections of some image cannot be read."""
        return tuple(dict.fromkeys(image.unreadable for image in self.images if image.unreadable))

    def title(self, name: Name) -> str:
        text = self.demangled.get(name.symbol) or name.symbol.decode(errors="backslashreplace")
        return f"{text} ({name.file.decode(errors='backslashreplace')})" if name.file else text


def inspect(
    manager: CancellationManager,
    toolchain: Toolchain,
    images: Sequence[Path],
    objects: Mapping[str, bytes],
    *,
    standard_link: bool,
    bare_metal: bool,
    with_stack: bool = False,
    libraries: Sequence[frozenset[bytes]] = (),
) -> Inspection:
    """Reads the images of one program, and its modules' objects by name.

    The stack is read on bare metal, and elsewhere if `with_stack`.
    """
    symbols = undefined.SymbolMatcher(manager, toolchain)
    symbols.add_objects(objects)
    found, placed = [], set[int]()
    for path in images:
        if Format.of_file(path) is not Format.ELF:
            if not standard_link:
                symbols.add_other_image(path)
            [size] = sizes.measure(manager, toolchain, [path])
            found.append(Image(path.name, size.total, unreadable="the image is not ELF"))
            continue
        hosted = standard_link or not bare_metal
        read, ids = _read(manager, toolchain, path, symbols, hosted, bare_metal or with_stack)
        found.append(read)
        placed |= ids
    result = symbols.result()
    demangled = _demangle(manager, toolchain, {*result.needs, *_notable(found)})
    if not standard_link:
        # This link had its libraries, so what it left undefined is in none of them.
        missing = {name for name, need in result.needs.items() if need is undefined.Need.IN_IMAGE}
        libraries = [each - missing for each in libraries]
    return Inspection(frozenset(placed), bare_metal, result, tuple(found), demangled, libraries)


def violations(
    plain: Inspection, changed: Inspection, stack_growth: float = 0.05
) -> list[Violation]:
    """What `changed` does that a policy must not. A `stack_growth` of `math.inf` allows any."""
    title = dataclasses.replace(changed, demangled=plain.demangled | changed.demangled).title
    found = [
        Violation(
            f"{title(Name(symbol))} is now needed, and nothing defines it",
            _ids([symbol]) | changed.symbols.users[symbol],
        )
        for symbol in changed.symbols.added_since(plain.symbols, changed.libraries)
    ]
    for before, after in zip(plain.images, changed.images, strict=True):
        here: list[Violation] = []
        if before.sections and after.sections:
            here += _moved(before.sections, after.sections, title)
        if changed.bare_metal and before.depths and after.depths and stack_growth != math.inf:
            here += _deeper(before.depths, after.depths, stack_growth, title)
        where = f" in {after.name}" if len(changed.images) > 1 else ""
        found += [Violation(each.text + where, each.functions) for each in here]
    return found


def _ids(symbols: Iterable[bytes]) -> frozenset[int]:
    """The symbol ids with and without ThinLTO's hash, which a module lacks before the link."""
    return frozenset(symbol_id(s) for each in symbols for s in {each, functions.plain_symbol(each)})


def _read(
    manager: CancellationManager,
    toolchain: Toolchain,
    path: Path,
    symbols: undefined.SymbolMatcher,
    hosted: bool,
    with_stack: bool,
) -> tuple[Image, frozenset[int]]:
    """The image, and the ids of its functions outside the main section. Adds it to `symbols`."""
    image = elf.Elf(io.BytesIO(path.read_bytes()))
    table = image.symbols()
    symbols.add_elf_image(image, table)
    main, names = placement.section_names(image, hosted)
    unreadable = ""
    if image.machine not in ARCHITECTURES:
        unreadable = f"the instructions of {str(image.machine).removeprefix('EM_')} are not known"
    elif not table:
        unreadable = "the link strips the symbols"
    elif not image.is_linked:
        unreadable = "the link is a partial one"
    wanted = with_stack or len(set(names.values())) > 1
    code = functions.read(image, table) if wanted else []
    graph = None
    if wanted and not unreadable:
        for function in code:
            function.ends_in_undefined = symbols.ends_in_undefined(function)
        has_undefined = any(each.name and each.section == elf.UNDEFINED for each in table)
        read = frames.read(manager, toolchain, path, image, code, has_undefined)
        graph = read, call_graph.build(image, code, read)
    sections = placement.read(image, main, names, code, graph)
    depths = stack.Stack(graph[1]) if graph and with_stack else None
    placed = (s for each in code if each.names[0] in sections.placed for s in each.symbols)
    found = Image(path.name, *sizes.flash_and_ram(image), sections, depths, unreadable)
    return found, _ids(placed)


def _notable(images: Sequence[Image]) -> Iterator[bytes]:
    for image in images:
        if image.sections:
            yield from (name.symbol for name in image.sections.placed)
            for crossing in image.sections.crossings or ():
                yield from (crossing.caller.symbol, crossing.callee.symbol)
        if image.depths:
            for node, per_level in zip(image.depths.nodes, image.depths.per_level, strict=True):
                yield from (name.symbol for name in node.names if node.is_entry or per_level)


def _demangle(
    manager: CancellationManager, toolchain: Toolchain, symbols: set[bytes]
) -> dict[bytes, str]:
    mangled = [each for each in symbols if each.startswith((b"_Z", b"__Z")) and b"\n" not in each]
    if not mangled:
        return {}
    with manager.scratch_folder() as folder:
        (folder / "symbols").write_bytes(b"\n".join(mangled) + b"\n")
        with (folder / "symbols").open("rb") as stream:
            text = manager.run([tools.find("llvm-cxxfilt", beside=toolchain.clang)], stdin=stream)
    return dict(zip(mangled, text.decode(errors="backslashreplace").split("\n"), strict=False))


def _moved(
    plain: placement.CodeSections, changed: placement.CodeSections, title: Callable[[Name], str]
) -> Iterator[Violation]:
    is_read = plain.crossings is not None and changed.crossings is not None
    for name in sorted(plain.placed.keys() | changed.placed.keys()):
        before, after = plain.section_of(name), changed.section_of(name)
        ids = _ids([name.symbol])
        if before and after and before != after:
            yield Violation(f"{title(name)} moves from {before} to {after}", ids)
        elif not is_read and plain.placed.get(name) != changed.placed.get(name):
            # The calls are unknown, so any change of size may hide a new call between sections.
            yield Violation(f"{title(name)} in {before or after} changes", ids)
    if not is_read:
        return
    # A call that is gone was inlined, which copies the callee's code into another section.
    ids_of = functools.cache(_ids)
    old, new = collections.Counter(plain.crossings), collections.Counter(changed.crossings)
    for crossing in sorted((new - old) | (old - new)):
        caller = f"{title(crossing.caller)} in {crossing.caller_section}"
        callee = f"{title(crossing.callee)} in {crossing.callee_section}"
        if not old[crossing]:
            text = f"{caller} now calls {callee}"
        elif not new[crossing]:
            text = f"{caller} no longer calls {callee}, so code may have moved between them"
        else:
            text = f"the calls from {caller} to {callee} go from {old[crossing]} to {new[crossing]}"
        ends = (end for side in (plain, changed) for end in side.involved.get(crossing, ()))
        yield Violation(text, frozenset[int]().union(*map(ids_of, ends)))


def _deeper(
    plain: stack.Stack, changed: stack.Stack, growth: float, title: Callable[[Name], str]
) -> Iterator[Violation]:
    def blame(limits: dict[int, int], dynamic: bool) -> frozenset[int]:
        return _ids(stack.causes(plain, changed, changed.deeper_than(limits, dynamic)))

    # For each: the excess, the text, the entry point's index and its limit.
    grown: dict[bool, list[tuple[int, str, int, int]]] = {False: [], True: []}
    for entry in stack.entries(plain, changed):
        before, after = plain.depth(entry.plain), changed.depth(entry.changed)
        subject = f"the stack of {title(entry.name)}"
        if after.bytes > (limit := stack.limit(before.bytes, growth)):
            text = f"{subject} grows from {before.bytes:,} to {after.bytes:,} bytes"
            text += ", with one level of recursion" * after.is_recursive
            grown[False].append((after.bytes - limit, text, entry.changed, limit))
        elif after.dynamic is not None and before.dynamic is None:
            text = f"{subject} now has a frame whose size is known only at run time"
            grown[True].append((0, text, entry.changed, -1))
        elif (after.dynamic or 0) > (limit := stack.limit(before.dynamic or 0, growth)):
            text = f"{subject} grows from {before.dynamic:,} to {after.dynamic:,} bytes"
            text += " on a path with a frame of variable size"
            grown[True].append((0, text, entry.changed, limit))
    for dynamic, found in grown.items():
        found.sort(key=lambda each: (-each[0], each[1]))
        for _, text, index, limit in found[:_ENTRIES_NAMED]:
            yield Violation(text, blame({index: limit}, dynamic))
        if rest := sorted(found[_ENTRIES_NAMED:], key=lambda each: -each[3]):
            limits = {index: limit for _, _, index, limit in rest}
            text = f"the stack grows too much for {len(rest):,} more of the entry points"
            yield Violation(text, blame(limits, dynamic))
    for name, old, new, members in stack.grown_recursions(plain, changed, growth):
        yield Violation(
            f"the recursion through {title(name)} grows from {old:,} to {new:,} bytes per level",
            _ids(stack.causes(plain, changed, members)),
        )
