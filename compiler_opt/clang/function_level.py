"""Compiles single functions of an -Oz module as -Os does, by taking away `minsize`.

-Oz counts only the bytes of instructions. On x86 it loads a constant by a push and a pop, which
saves two of those and adds six to the unwind table.

The launcher imports this, so it stays clear of slow imports.
"""

from _collections_abc import Iterable

OPTION = "-force-remove-attribute"
_BEFORE, _AFTER = f"{OPTION}=", ":minsize"


def option(symbol: str) -> str:
    return f"{_BEFORE}{symbol}{_AFTER}"


def allows(symbol: str) -> bool:
    """LLVM ends the symbol at a colon."""
    return bool(symbol) and ":" not in symbol


def symbol_in(option: str) -> str:
    """Empty for any other option."""
    symbol = option[len(_BEFORE) : -len(_AFTER)]
    is_ours = option.startswith(_BEFORE) and option.endswith(_AFTER)
    return symbol if is_ours and allows(symbol) else ""


def symbols_in(options: Iterable[str]) -> set[str]:
    return set(map(symbol_in, options)) - {""}
