"""The files of a policy directory that decide its answers, read without slow imports."""

import os
from _blake2 import blake2b

from compiler_opt import quick_json
from compiler_opt.errors import UserError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, TypeVar

    T = TypeVar("T")

MODEL = "model.tflite"
OUTPUT_SPEC = "output_spec.json"
EXCEPTIONS = "exceptions.json"
LTO = "lto.json"


def read(folder: str, name: str) -> bytes | None:
    """None if there is no such file."""
    try:
        with open(os.path.join(folder, name), "rb") as file:
            return file.read()
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return None


def read_required(folder: str, name: str) -> bytes:
    content = read(folder, name)
    if content is None:
        inner = os.path.join(folder, "saved_policy")
        hint = "Give a trainer's saved_policy."
        if os.path.isdir(inner):
            hint = f"Did you mean {inner}?"
        raise UserError(f"{folder} is not a policy directory: it has no {name}. {hint}")
    return content


def parse_json(content: bytes, path: str, version: int, convert: "Callable[[Any], T]") -> "T":
    """`convert` of the file's fields. It may raise as it does on a field that is amiss."""
    try:
        fields = quick_json.loads(content)
        if fields["version"] > version:
            raise UserError(f"{path} has format version {fields['version']}. Upgrade compiler-opt.")
        return convert(fields)
    except (ValueError, LookupError, TypeError) as error:
        raise UserError(f"{path} is damaged ({error!r}). Restore it, or shrink again.") from None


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


def model_digest(folder: str) -> bytes:
    return digest(read_required(folder, MODEL), read_required(folder, OUTPUT_SPEC))
