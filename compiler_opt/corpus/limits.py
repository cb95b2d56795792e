"""The largest inputs that commands take. Beyond them, a refusal is better than swapping."""

from pathlib import Path

from compiler_opt.errors import UserError

MAX_MODULES = 500_000
# Clang needs some fifty times a module's size in memory.
MAX_MODULE_BYTES = 500_000_000
# A compilation database or a corpus description, which is read whole.
MAX_LIST_BYTES = 2_000_000_000


def check_count(modules: int, origin: Path) -> None:
    if modules > MAX_MODULES:
        raise UserError(
            f"{origin} has {modules:,} modules, and the limit is {MAX_MODULES:,}. Give fewer."
        )


def check_list(path: Path) -> None:
    if (size := path.stat().st_size) > MAX_LIST_BYTES:
        raise UserError(
            f"{path} has {size:,} bytes, and the limit is {MAX_LIST_BYTES:,}. Give a part of it."
        )


def check_module(size: int) -> None:
    if size > MAX_MODULE_BYTES:
        raise UserError(
            f"its bitcode has {size:,} bytes, and the limit is {MAX_MODULE_BYTES:,}. "
            "Split the source, or build it without debug information."
        )
