"""The files of a policy directory that decide its answers, read without slow imports."""

import os
from _blake2 import blake2b

from compiler_opt.errors import UserError

MODEL = "model.tflite"
OUTPUT_SPEC = "output_spec.json"
EXCEPTIONS = "exceptions.json"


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


def digest(*parts: bytes) -> bytes:
    """16 bytes that stand for all of `parts`."""
    state = blake2b(digest_size=16)
    for part in parts:
        state.update(len(part).to_bytes(8, "little"))
        state.update(part)
    return state.digest()


def model_digest(folder: str) -> bytes:
    return digest(read_required(folder, MODEL), read_required(folder, OUTPUT_SPEC))
