"""Follows the stack pointer through each function of an image, to find its frame and its calls."""

import bisect
import dataclasses
import operator
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from compiler_opt.clang import tools
from compiler_opt.clang.toolchain import Toolchain
from compiler_opt.link.elf import elf
from compiler_opt.link.elf.functions import Function
from compiler_opt.link.elf.instructions import (
    ADDRESS,
    ARCHITECTURES,
    BRANCH,
    CALL,
    CALL_PIECE,
    COMPUTE,
    FORGET,
    FROM_PC,
    JUMP,
    LOAD,
    PERHAPS,
    RETURN,
    STACK,
    TOUCH,
    Operation,
    Operations,
)
from compiler_opt.process.cancellation import CancellationManager

_INSTRUCTION = re.compile(r"^ *([0-9a-f]+):[ \t]+(.+)|^Disassembly of section (.*):$", re.MULTILINE)
_CHARACTERS_AT_ONCE = 1 << 20
_SAVE_OR_RESTORE = re.compile(rb"__riscv_(save|restore)_(\d+)")
_SAVED_REGISTERS = {f"s{number}": number + 1 for number in range(12)}

# The registers whose values are known. An address on the stack is `STACK` plus its offset from
# the stack pointer at the function's entry.
_Registers = dict[str, int]


@dataclasses.dataclass
class Frame:
    # The most bytes that the function and its outlined code have on the stack.
    size: int = 0
    # Whether it also moves the stack pointer by an amount that is known only when it runs.
    is_dynamic: bool = False
    # For each direct call or tail call: the callee's index, and the bytes on the stack by then.
    calls: list[tuple[int, int]] = dataclasses.field(default_factory=list)
    # The outlined functions that it runs, once for each place. Their calls count as its own.
    outlined: list[int] = dataclasses.field(default_factory=list)
    # The functions whose addresses it forms.
    mentions: set[int] = dataclasses.field(default_factory=set)


@dataclasses.dataclass
class _Listing:
    """The operations of one section, each with the address of its instruction."""

    addresses: list[int] = dataclasses.field(default_factory=list)
    ops: list[Operation] = dataclasses.field(default_factory=list)


def read(
    manager: CancellationManager,
    toolchain: Toolchain,
    path: Path,
    image: elf.Elf,
    functions: Sequence[Function],
    has_undefined: bool,
) -> list[Frame]:
    """A frame for each function. The image's machine must be one of `ARCHITECTURES`."""
    code = _Code(image, functions, _disassemble(manager, toolchain, path, image), has_undefined)
    return [_Walk(code, index).run() for index in range(len(functions))]


def _disassemble(
    manager: CancellationManager, toolchain: Toolchain, path: Path, image: elf.Elf
) -> dict[int, _Listing]:
    architecture = ARCHITECTURES[image.machine]
    objdump = tools.find("llvm-objdump", beside=toolchain.clang)
    flags = ("-d", "--no-show-raw-insn", "--print-imm-hex", *architecture.objdump_flags)
    listings = {index: _Listing() for index, each in enumerate(image.sections) if each.is_code}
    waiting = iter(listings)
    known: dict[str, Operations] = {}
    listing = _Listing()
    with (
        manager.scratch_folder() as folder,
        (folder / "code").open("w+", encoding="latin-1") as out,
    ):
        with manager.start([objdump, *flags, path], stdout=out):
            pass
        out.seek(0)
        while piece := out.read(_CHARACTERS_AT_ONCE) + out.readline():
            for address, text, section in _INSTRUCTION.findall(piece):
                if section:
                    name = section.encode("latin-1").decode(errors="backslashreplace")
                    listing = listings[next(i for i in waiting if image.sections[i].name == name)]
                    continue
                if (ops := known.get(text)) is None:
                    mnemonic, _, rest = text.partition("\t")
                    try:
                        ops = architecture.decode(mnemonic, rest.strip())
                    except (ValueError, IndexError):
                        ops = ()  # Data among the code can read as any odd instruction.
                    if "<" not in text:
                        known[text] = ops
                for op in ops:
                    listing.addresses.append(int(address, 16))
                    listing.ops.append(op)
    return listings


class _Code:
    """What the walks through all functions share."""

    def __init__(
        self,
        image: elf.Elf,
        functions: Sequence[Function],
        listings: dict[int, _Listing],
        has_undefined: bool,
    ) -> None:
        self.image = image
        self.functions = functions
        self.listings = listings
        self.architecture = ARCHITECTURES[image.machine]
        self.return_bytes = image.word_bytes * self.architecture.pushes_return
        self.has_undefined = has_undefined
        self.starts = {function.start: index for index, function in enumerate(functions)}
        self.outlined = {index for index, each in enumerate(functions) if each.is_outlined}
        self.patches = {each.start for each in functions if each.is_patch}
        self._places = [(function.section, function.start) for function in functions]
        self._addresses = sorted(self.starts)
        # The bytes by which a call leaves the stack pointer higher.
        self.pops: dict[int, int] = {}
        # The same for RISC-V's routines that make a frame (negative) and remove one.
        self.frame_routines: dict[int, int] = {}
        for index, function in enumerate(functions):
            if image.machine == "EM_386":
                returns = (op[1] for op in self.span(index).ops if op[0] == RETURN)
                self.pops[index] = next(returns, 0)
            elif match := _SAVE_OR_RESTORE.fullmatch(function.symbols[0]):
                size = self.saved_bytes(int(match[2]))
                self.frame_routines[index] = -size if match[1] == b"save" else size

    def saved_bytes(self, registers: int) -> int:
        """The frame of `__riscv_save_N`: N registers and the return address, aligned to 16."""
        return -(-(registers + 1) * self.image.word_bytes // 16) * 16

    def span(self, index: int) -> _Listing:
        function = self.functions[index]
        listing = self.listings[function.section]
        first = bisect.bisect_left(listing.addresses, function.start)
        last = bisect.bisect_left(listing.addresses, function.end)
        return _Listing(listing.addresses[first:last], listing.ops[first:last])

    def function_at(self, address: int, section: int) -> int | None:
        """Overlays share addresses, so the caller's own section comes first."""
        index = bisect.bisect_right(self._places, (section, address)) - 1
        if index < 0 or self._places[index][0] != section or address >= self.functions[index].end:
            if (before := bisect.bisect_right(self._addresses, address) - 1) < 0:
                return None
            index = self.starts[self._addresses[before]]
        return index if address < self.functions[index].end else None


class _Walk:
    """Visits each operation of a function once, with the registers of the first path to it."""

    def __init__(self, code: _Code, index: int) -> None:
        self._code = code
        self._index = index
        self._function = code.functions[index]
        self._listing = code.span(index)
        self._frame = Frame()
        self._mask = (1 << 8 * code.image.word_bytes) - 1
        self._lowest = STACK
        self._called_by_register: set[int] = set()
        # The function, and the outlined code that it is in.
        self._running = [index]
        self._visited = bytearray(len(self._listing.ops) + 1)
        self._labels = {
            bisect.bisect_left(self._listing.addresses, op[1])
            for op in self._listing.ops
            if op[0] in (JUMP, BRANCH) and self._is_inside(op[1])
        }
        self._pending: list[tuple[int, _Registers]] = [(0, {"sp": STACK})]
        # These wait until last: a call may never return, so prefer a branch to the code after it.
        self._after_calls: list[tuple[int, _Registers]] = []
        # By position: the registers at each jump through a table, and at each call.
        self._tables: dict[int, _Registers] = {}
        self._calls: dict[int, _Registers] = {}

    def run(self) -> Frame:
        table: _Registers | None = None
        call: _Registers = {"sp": STACK}
        position = 0
        while True:
            while self._pending or self._after_calls:
                self._follow(*(self._pending or self._after_calls).pop())
            # Code that no branch reaches is a case of a switch, or an exception handler.
            if (unreached := self._visited.find(0, position, -1)) < 0:
                break
            for before in range(position, unreached):
                table, call = self._tables.get(before, table), self._calls.get(before, call)
            position = unreached
            table = table or next(iter(self._tables.values()), None)
            self._pending.append((position, dict(table or call)))
        self._frame.size = STACK - self._lowest
        self._frame.mentions -= self._called_by_register
        return self._frame

    def _follow(self, position: int, registers: _Registers) -> None:
        ops, addresses, visited = self._listing.ops, self._listing.addresses, self._visited
        otherwise: _Registers | None = None
        at_last_branch = registers["sp"]
        while position < len(ops):
            if visited[position]:
                return
            visited[position] = 1
            op = ops[position]
            kind = op[0]
            position += 1
            if kind == FORGET and op[1] != "sp":
                registers.pop(op[1], None)
            elif kind < PERHAPS:
                self._assign(op, addresses[position - 1], registers)
            elif kind == PERHAPS:
                otherwise = otherwise or dict(registers)
            elif kind == RETURN:
                return
            elif op[1] not in self._code.patches:
                if registers["sp"] < STACK // 2:
                    registers["sp"] = STACK  # Start-up code has set up a new stack.
                target = self._target(op, addresses[position - 1], registers)
                if kind in (CALL, CALL_PIECE) and not self._is_long_jump(target, registers):
                    self._call(kind, target, registers)
                    self._calls[position - 1] = dict(registers)
                    if position in self._labels:
                        self._after_calls.append((position, registers))
                        return
                    continue
                if target is None:
                    # After an epilogue it is a tail call through a pointer.
                    if (
                        kind == JUMP
                        and not isinstance(op[1], int)
                        and registers["sp"] <= at_last_branch
                    ):
                        self._tables[position - 1] = registers
                elif self._is_inside(target):
                    self._pending.append((bisect.bisect_left(addresses, target), dict(registers)))
                else:
                    self._leave(target, dict(registers), pushed=0)
                if kind != BRANCH:
                    return
                registers, otherwise = otherwise or registers, None
                at_last_branch = registers["sp"]
        if not self._function.is_sized and self._function.end in self._code.starts:
            self._leave(self._function.end, registers, pushed=0)

    def _is_long_jump(self, target: int | None, registers: _Registers) -> bool:
        """Thumb-1 jumps far with a call, and i386 calls the next instruction for its address."""
        if not self._is_inside(target) or target == self._function.start:
            return False
        self._set("sp", registers["sp"] - self._code.return_bytes, registers)
        return True

    def _call(self, kind: int, target: int | None, registers: _Registers) -> None:
        code = self._code
        self._set("sp", registers["sp"] - code.return_bytes, dict(registers))
        if target is not None and self._leave(target, registers, code.return_bytes):
            return
        if kind == CALL_PIECE:
            # The standard link has no __riscv_save_N. N follows from the registers that are used.
            written = (op[1] for op in self._with_outlined() if op[0] < PERHAPS)
            used = max([0, *(_SAVED_REGISTERS.get(register, 0) for register in written)])
            self._set("sp", registers["sp"] - code.saved_bytes(used), registers)
        else:
            for register in registers.keys() - code.architecture.preserved:
                del registers[register]

    def _with_outlined(self) -> Iterator[Operation]:
        for op in self._listing.ops:
            yield op
            if op[0] == CALL_PIECE and (to := self._code.starts.get(op[1], -1)) >= 0:
                yield from self._code.span(to).ops

    def _leave(self, target: int, registers: _Registers, pushed: int) -> bool:
        """Notes a call or tail call. True if the callee is only a piece of this function."""
        code = self._code
        callee = code.function_at(target, self._function.section)
        if callee is None:
            return False
        if callee in code.outlined:
            if callee not in self._running:
                self._frame.outlined.append(callee)
                self._run_outlined(callee, registers, pushed)
            return True
        if callee in code.frame_routines:
            self._frame.outlined.append(callee)
            self._set("sp", registers["sp"] + code.frame_routines[callee], registers)
            return True
        # What follows a label may be data, which can read as a branch to anywhere.
        if self._function.is_sized or target == code.functions[callee].start:
            depth = STACK - registers["sp"] if registers["sp"] > STACK // 2 else 0
            self._frame.calls.append((callee, depth + pushed))
            registers["sp"] += code.pops.get(callee, 0)
        return False

    def _run_outlined(self, index: int, registers: _Registers, pushed: int) -> None:
        """Outlined code has no branches, but may hold a part of the prologue or epilogue."""
        listing = self._code.span(index)
        self._running.append(index)
        self._set("sp", registers["sp"] - pushed, registers)
        for address, op in zip(listing.addresses, listing.ops, strict=True):
            if op[0] < PERHAPS:
                self._assign(op, address, registers, self._code.functions[index].section)
            elif op[0] in (CALL, CALL_PIECE):
                self._call(op[0], self._target(op, address, registers), registers)
            elif op[0] in (JUMP, RETURN):
                target = self._target(op, address, registers) if op[0] == JUMP else None
                if op[0] == JUMP and not (target and self._leave(target, registers, pushed=0)):
                    for register in registers.keys() - self._code.architecture.preserved:
                        del registers[register]
                break
        registers["sp"] += pushed
        self._running.pop()

    def _target(self, op: Operation, address: int, registers: _Registers) -> int | None:
        _, target, offset = op
        if op[0] != BRANCH and self._is_undefined(op, address, registers):
            return None
        if isinstance(target, str):
            if (value := registers.get(target)) is None:
                return None
            target = self._code.image.code_address(value + offset & self._mask)
            # A register may hold another value on another path, so only a function's start counts.
            if target not in self._code.starts or not value:
                return None
            self._called_by_register.add(self._code.starts[target])
        return target

    def _is_undefined(self, op: Operation, address: int, registers: _Registers) -> bool:
        """lld points a call to an undefined function at itself or, on ARM, at what follows it."""
        kind, target, offset = op
        if self._code.image.machine == "EM_RISCV" and kind != JUMP:
            is_far = isinstance(target, str) and registers.get(target, 0) + offset == address - 4
            return is_far or target == address
        if self._code.image.machine in ("EM_ARM", "EM_AARCH64") and target == address + 4:
            function = self._code.functions[self._running[-1]]
            if target == function.end:
                return function.ends_in_undefined
            # A jump with no frame is a tail call. If not, its target is walked as unreached code.
            return kind == CALL or (self._code.has_undefined and registers["sp"] == STACK)
        return False

    def _is_inside(self, target: object) -> bool:
        return isinstance(target, int) and self._function.start <= target < self._function.end

    def _assign(
        self, op: Operation, address: int, registers: _Registers, section: int | None = None
    ) -> None:
        kind, register = op[0], op[1]
        value, may_be_address = None, True
        if kind == COMPUTE:
            _, _, function, left, right = op
            may_be_address = isinstance(left, str) and function is not operator.sub
            left = registers.get(left) if isinstance(left, str) else left
            right = registers.get(right) if isinstance(right, str) else right
            if left is not None and right is not None:
                value = function(left, right)
        elif kind == ADDRESS:
            value = op[2]
        elif kind == LOAD:
            value = self._code.image.word_at(op[2], section or self._function.section)
        elif kind == FROM_PC:
            added = registers.get(op[2]) if isinstance(op[2], str) else op[2]
            value = None if added is None else address + added + op[3]
            may_be_address = op[2] != 0
        elif kind == TOUCH:
            if (base := registers.get(register, 0)) > STACK // 2:
                self._lowest = min(self._lowest, base + op[2])
            return
        value = self._set(register, value, registers)
        if value and may_be_address:
            function = self._code.starts.get(self._code.image.code_address(value))
            if function is not None:
                self._frame.mentions.add(function)

    def _set(self, register: str, value: int | None, registers: _Registers) -> int | None:
        if value is not None:
            if abs(value) < STACK // 2:
                value &= self._mask
            elif abs(value - STACK) < STACK // 2:
                half = self._mask // 2 + 1
                value = STACK + (value + half & self._mask) - half
            else:
                value = None
        if value is not None:
            registers[register] = value
            if register == "sp" and STACK // 2 < value < self._lowest:
                self._lowest = value
        elif register == "sp":
            self._frame.is_dynamic = True
        else:
            registers.pop(register, None)
        return value
