"""Translates llvm-objdump's instructions into the few operations that affect calls or the stack.

An operation (op) is a tuple that starts with its kind. A value in it is a number or a register's
name, and every architecture's stack pointer is called `sp`.
"""

import operator
import re
from collections.abc import Callable
from typing import Any, NamedTuple

(
    COMPUTE,  # register, function, value, value
    FORGET,  # register
    ADDRESS,  # register, a number that may be a function's address
    FROM_PC,  # register, a value to add to the instruction's address, a number to add
    LOAD,  # register, the address of a constant
    TOUCH,  # register, offset: memory that is used, perhaps below the stack pointer
    PERHAPS,  # What follows happens only if the next BRANCH is taken.
    CALL,  # value or None, offset
    CALL_PIECE,  # value or None, offset: RISC-V's call to outlined code or to __riscv_save_N
    JUMP,  # value or None, offset
    BRANCH,  # value or None, offset: a jump or return that depends on a condition
    RETURN,  # bytes of the caller's that it pops
) = range(12)

Operation = tuple[Any, ...]
Operations = tuple[Operation, ...]

_TARGET = re.compile(r"0x([0-9a-f]+)(?: <|$)")
_NUMBER = re.compile(r"#?(-?(?:0x[0-9a-f]+|\d+))$")
# An address on the stack is this plus its offset, which sets it far apart from any real number.
STACK = 1 << 100


class Architecture(NamedTuple):
    # From an instruction's name and the rest of its line.
    decode: Callable[[str, str], Operations]
    # The registers that a call leaves as they were.
    preserved: frozenset[str]
    # Whether a call puts the return address on the stack.
    pushes_return: bool = False
    objdump_flags: tuple[str, ...] = ()


def _value(text: str) -> int | str:
    return int(match[1], 0) if (match := _NUMBER.match(text)) else text


def _target(text: str) -> int | None:
    return int(match[1], 16) if (match := _TARGET.search(text)) else None


def _add(register: str, left: int | str, right: int | str = 0) -> Operation:
    return (COMPUTE, register, operator.add, left, right)


def _and(value: int, mask: int) -> int:
    """Aligning an address on the stack lowers it by less than the alignment."""
    return value - (mask & -mask) if value > STACK // 2 else value & mask


def _clear(value: int, mask: int) -> int:
    return _and(value, ~mask)


def _shift_right(value: int, places: int) -> int:
    """An address on the stack is shifted only to align it, and is then shifted back."""
    return _and(value, -1 << (places & 63)) if value > STACK // 2 else value >> (places & 63)


def _shift_left(value: int, places: int) -> int:
    return value if value > STACK // 2 else value << (places & 63)


def _with_half(place: int) -> Callable[[int, int], int]:
    return lambda value, half: value & ~(0xFFFF << place) | half << place


_ARITHMETIC = {
    **dict.fromkeys(("add", "adds", "addw", "addi", "addiw"), operator.add),
    **dict.fromkeys(("sub", "subs", "subw"), operator.sub),
    **dict.fromkeys(("lsl", "lsls", "slli"), _shift_left),
    **dict.fromkeys(("lsr", "lsrs", "srli"), _shift_right),
    **dict.fromkeys(("and", "andi"), _and),
    "bic": _clear,
    "rsb": lambda left, right: right - left,
    "sh1add": lambda left, right: 2 * left + right,
    "sh2add": lambda left, right: 4 * left + right,
    "sh3add": lambda left, right: 8 * left + right,
}

# ARM and Thumb

_CONDITIONS = "eq|ne|cs|hs|cc|lo|mi|pl|vs|vc|hi|ls|ge|lt|gt|le"
_ARM_NAME = re.compile(
    r"(bl?x?|cbn?z|tb[bh]|v?push|v?pop|stmdb|ldm(?:ib|d[ab])?|ldrd?|strd?|addw?|subw?|rsb|mov[wt]?"
    rf"|bic|bfc|ls[lr])(?:(?<!^bl)s)?({_CONDITIONS})?(?:\.[wn])?"
)
_ARM_WRITES_NOTHING = ("st", "cm", "tst", "teq", "it", "v", "nop", "pl", ".", "<")
_WRITE_BACK = re.compile(r"\[sp(?:, (#[^\]]+)\]!|\], (#.+))")


def _write_back(operands: str) -> Operations:
    match = _WRITE_BACK.search(operands)
    return (_add("sp", "sp", _value(match[1] or match[2])),) if match else ()


def _arm(mnemonic: str, rest: str) -> Operations:
    operands, _, comment = rest.partition("@ ")
    operands = operands.rstrip()
    words = operands.split(", ")
    if not (match := _ARM_NAME.fullmatch(mnemonic)):
        if mnemonic.startswith(("udf", "trap")):
            return ((RETURN, 0),)
        if mnemonic.startswith(_ARM_WRITES_NOTHING):
            return _write_back(operands)
        return ((FORGET, words[0]),)
    name, condition = match.groups()
    if name in ("b", "bl", "blx", "bx", "cbz", "cbnz"):
        target = _target(rest) if "0x" in operands else words[0]
        if name in ("bl", "blx"):
            return ((CALL, target, 0),)
        if condition or name[0] == "c":
            return ((BRANCH, None if target == "lr" else target, 0),)
        return ((RETURN, 0),) if target == "lr" else ((JUMP, target, 0),)
    ops = _arm_data(name, operands, words, comment)
    if not condition:
        return ops
    if ops and ops[-1][0] in (RETURN, JUMP):
        return ((BRANCH, None, 0),)
    return ((PERHAPS,), *ops) if any(op[1] == "sp" for op in ops) else ops


def _arm_data(name: str, operands: str, words: list[str], comment: str) -> Operations:
    first = words[0]
    if name in ("push", "pop", "vpush", "vpop", "stmdb") or name.startswith("ldm"):
        listed = operands.partition("{")[2].partition("}")[0].split(", ")
        size = sum(8 if register[:1] == "d" else 4 for register in listed)
        stores = name in ("push", "vpush", "stmdb")
        ops: list[Operation] = [] if stores else [(FORGET, r) for r in listed if r != "sp"]
        if first == "sp!" or first[:1] == "{":
            ops.append(_add("sp", "sp", -size if stores else size))
        return (*ops, (RETURN, 0)) if "pc" in listed and not stores else tuple(ops)
    if name in ("str", "strd"):
        return _write_back(operands)
    if name in ("tbb", "tbh"):
        return ((JUMP, None, 0),)
    if name in ("ldr", "ldrd"):
        place = _target(comment) if "[pc" in operands else None
        ops = [(FORGET, first) if place is None else (LOAD, first, place), *_write_back(operands)]
        if first == "pc":
            ops.append((RETURN, 0) if "[sp" in operands else (JUMP, "pc", 0))
        return tuple(ops)
    if first == "pc":
        if words[1] == "lr":
            return ((RETURN, 0),)
        return ((JUMP, words[1] if name == "mov" else None, 0),)
    values = list(map(_value, words))
    if name in ("mov", "movw") and len(words) == 2:
        return (_add(first, values[1]),)
    if name == "movt":
        return ((COMPUTE, first, _with_half(16), first, values[1]),)
    if name == "bfc" and values[1] == 0:
        return ((COMPUTE, first, _clear, first, (1 << int(values[2])) - 1),)
    if name == "add" and words[1] == "pc":
        # The program counter reads 4 bytes ahead in Thumb, and 8 in A32.
        return ((FROM_PC, first, first, 4) if len(words) == 2 else (FROM_PC, first, values[2], 8),)
    if len(words) == 4 and isinstance(values[2], int) and isinstance(values[3], int):
        # A32 can give a constant as a byte and a rotation.
        values[2:] = [(values[2] << 32 | values[2]) >> values[3] & 0xFFFFFFFF]
    if name in _ARITHMETIC and len(values) <= 3:
        return ((COMPUTE, first, _ARITHMETIC[name], *values[-2:]),)
    return ((FORGET, first),)


# AArch64

_NARROW_REGISTER = re.compile(r"\bw(?=\d|zr)")


def _aarch64(name: str, rest: str) -> Operations:
    if name in ("b", "bl"):
        return ((CALL if name == "bl" else JUMP, _target(rest), 0),)
    if name.startswith(("b.", "bc.")) or name in ("cbz", "cbnz", "tbz", "tbnz"):
        return ((BRANCH, _target(rest), 0),)
    if name.startswith(("ret", "eret", "brk", "udf")):
        return ((RETURN, 0),)
    operands = _NARROW_REGISTER.sub("x", rest.partition("//")[0].rstrip())
    words = operands.split(", ")
    first = words[0]
    if name.startswith(("blr", "br")):
        return ((CALL if name[1] == "l" else JUMP, first, 0),)
    if name.startswith(("st", "cmp", "cmn", "ccm", "tst", "nop", ".", "<")):
        return _write_back(operands)
    if name in ("adr", "adrp") and (place := _target(rest)) is not None:
        return ((ADDRESS, first, place) if name == "adr" else _add(first, place),)
    if name == "ldr" and "[" not in operands and (place := _target(rest)) is not None:
        return ((LOAD, first, place),)
    if name.startswith("ld"):
        loaded = words[: 2 if name == "ldp" else 1]
        return (*((FORGET, register) for register in loaded), *_write_back(operands))
    places = int(words.pop()[5:], 0) if words[-1].startswith("lsl #") else 0
    values = list(map(_value, words))
    if name == "movk":
        return ((COMPUTE, first, _with_half(places), first, values[1]),)
    if name == "mov":
        return (_add(first, values[1]),)
    if name in _ARITHMETIC and len(values) == 3:
        if isinstance(values[2], int):
            return ((COMPUTE, first, _ARITHMETIC[name], values[1], values[2] << places),)
        if not places:
            return ((COMPUTE, first, _ARITHMETIC[name], *values[1:]),)
    return ((FORGET, first),)


# RISC-V

_RISC_V_BRANCH = re.compile(r"b(eq|ne|lt|ge|gt|le)[uz]?")
_RISC_V_WRITES_NOTHING = frozenset(("sb", "sh", "sw", "sd", "fsw", "fsd", "csrw", "csrs", "csrc"))
_RISC_V_PLACE = re.compile(r"(?:(-?\w+)\()?(\w+)\)?")


def _risc_v(name: str, rest: str) -> Operations:
    words = rest.partition(" <")[0].split(", ")
    first = words[0]
    call = CALL_PIECE if first == "t0" and len(words) > 1 else CALL
    if name in ("j", "jal"):
        return ((JUMP if name == "j" else call, _target(rest), 0),)
    if name in ("jr", "jalr") and (match := _RISC_V_PLACE.fullmatch(words[-1])):
        if name == "jr" and words == ["t0"]:
            return ((RETURN, 0),)  # From outlined code.
        return ((JUMP if name == "jr" else call, match[2], int(match[1] or "0", 0)),)
    if _RISC_V_BRANCH.fullmatch(name):
        return ((BRANCH, _target(rest), 0),)
    if name in ("ret", "mret", "sret", "unimp"):
        return ((RETURN, 0),)
    if name in _RISC_V_WRITES_NOTHING or not rest or name[0] in ".<":
        return ()
    values = list(map(_value, words))
    if name.startswith(("cm.push", "cm.pop", "qc.cm.push", "qc.cm.pop")):
        op = _add("sp", "sp", values[-1])
        return (op, (RETURN, 0)) if "ret" in name else (op,)
    if name in ("lui", "auipc") and isinstance(values[1], int):
        upper = ((values[1] ^ 0x80000) - 0x80000) << 12
        return (_add(first, upper) if name == "lui" else (FROM_PC, first, 0, upper),)
    if name in ("li", "mv"):
        return (_add(first, values[1]),)
    if name in _ARITHMETIC and len(values) == 3:
        return ((COMPUTE, first, _ARITHMETIC[name], *values[1:]),)
    return ((FORGET, first),)


# x86, in Intel's syntax

_X86_REGISTER = re.compile(r"\b(?:[re]([a-d]x|[sd]i|[sb]p)|(r\d+)d)\b")
_X86_PLACE = re.compile(r"\[(\w+)(?: \+ (?:\d\*)?[a-z]\w+)?(?: ([-+]) (0x[0-9a-f]+))?\]")
_X86_PREFIXES = frozenset(("notrack", "rep", "repne", "lock", "bnd"))


def _x86(word: int) -> Callable[[str, str], Operations]:
    def decode(name: str, rest: str) -> Operations:
        if name in _X86_PREFIXES and rest:
            name, _, rest = " ".join(rest.split()).partition(" ")
        if name[0] == "j" or name == "call":
            kind = CALL if name == "call" else JUMP if name == "jmp" else BRANCH
            if rest.startswith("0x"):
                return ((kind, _target(rest), 0),)
            return ((kind, _X86_REGISTER.sub(r"\1\2", rest), 0),)
        if name.startswith(("ret", "iret", "sysret", "ud")):
            return ((RETURN, int(rest, 0) if name == "ret" and rest else 0),)
        if name.startswith(("nop", "int3", "<")):
            return ()
        operands, _, comment = rest.partition("# ")
        operands = _X86_REGISTER.sub(r"\1\2", operands.rstrip())
        words = operands.split(", ")
        first, last = words[0], _value(words[-1])
        if name in ("push", "pushf", "pushfd", "pushfq", "pushal"):
            op = _add("sp", "sp", -word * (8 if name == "pushal" else 1))
            return (op, (ADDRESS, "", last)) if isinstance(last, int) else (op,)
        if name in ("pop", "popf", "popfd", "popfq", "popal"):
            return (_add("sp", "sp", word * (8 if name == "popal" else 1)), (FORGET, first))
        if name == "leave":
            return (_add("sp", "bp", word), (FORGET, "bp"))
        if name == "lea" and "[rip" in operands and (address := _target(comment)) is not None:
            return ((ADDRESS, first, address),)
        ops: list[Operation] = []
        if place := _X86_PLACE.search(operands):
            offset = int(place[2] + place[3], 0) if place[2] else 0
            if offset < 0 and place[1] in ("sp", "bp"):
                ops.append((TOUCH, place[1], offset))  # The red zone.
            if name == "lea" and place[0].count(" ") <= 2 and (place[2] or " " not in place[0]):
                return (*ops, _add(first, place[1], offset))
        if name in ("mov", "movabs") and isinstance(last, int):
            ops.append((ADDRESS, "" if "[" in first else first, last))
        elif "[" in first or name in ("cmp", "test"):
            pass
        elif name == "mov":
            ops.append(_add(first, last))
        elif name in ("add", "sub", "and"):
            ops.append((COMPUTE, first, _ARITHMETIC[name], first, last))
        else:
            ops.append((FORGET, first))
        return tuple(ops)

    return decode


def _registers(prefix: str, first: int, last: int) -> frozenset[str]:
    return frozenset(("sp", *(f"{prefix}{number}" for number in range(first, last + 1))))


_INTEL = ("--x86-asm-syntax=intel",)
# By the ELF header's name for the machine.
ARCHITECTURES = {
    "EM_ARM": Architecture(_arm, _registers("r", 4, 11)),
    "EM_AARCH64": Architecture(_aarch64, _registers("x", 19, 29)),
    "EM_RISCV": Architecture(_risc_v, _registers("s", 0, 11)),
    "EM_X86_64": Architecture(_x86(8), _registers("r", 12, 15) | {"bx", "bp"}, True, _INTEL),
    "EM_386": Architecture(_x86(4), frozenset(("sp", "bx", "bp", "si", "di")), True, _INTEL),
}
