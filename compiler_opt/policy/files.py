"""Reads, parses and digests small files without slow imports."""

import os
from _blake2 import blake2b

from compiler_opt import quick_json
from compiler_opt.errors import UserError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, TypeVar

    T = TypeVar("T")

# The launcher asks several things of one file.
_last_parsed: "tuple[bytes | None, Any]" = None, None


def read(folder: str, name: str) -> bytes | None:
    """None if there is no such file."""
    try:
        with open(os.path.join(folder, name), "rb") as file:
            return file.read()
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return None


def parse_json(content: bytes, path: str, version: int, convert: "Callable[[Any], T]") -> "T":
    """Gives the file's fields to `convert`, whose errors then say that the file is damaged.

    It must not change them.
    """
    global _last_parsed
    try:
        known, fields = _last_parsed
        if content != known:
            _last_parsed = content, (fields := quick_json.loads(content))
        if fields["version"] > version:
            raise UserError(f"{path} has format version {fields['version']}. Upgrade compiler-opt.")
        return convert(fields)
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise UserError(f"{path} is damaged ({error!r}). Restore it, or shrink again.") from None


def flag(value: object) -> bool:
    if not isinstance(value, bool):
        raise TypeError(f"{value!r} is not true or false")
    return value


def strings(value: object) -> tuple[str, ...]:
    if not isinstance(value, list) or not all(isinstance(each, str) for each in value):
        raise TypeError(f"{value!r} is not a list of strings")
    return tuple(value)


def digest(*parts: bytes) -> bytes:
    """16 bytes that stand for all of `parts`."""
    state = blake2b(digest_size=16)
    for part in parts:
        state.update(len(part).to_bytes(8, "little"))
        state.update(part)
    return state.digest()
