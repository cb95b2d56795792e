"""Our own binary files: NumPy archives that carry a format version."""

import zipfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from compiler_opt.errors import UserError
from compiler_opt.process import atomic


def write(path: Path, version: int, arrays: Mapping[str, np.ndarray]) -> None:
    with atomic.new_file(path) as partial, partial.open("wb") as stream:
        np.savez(stream, version=version, **arrays)


def read(path: Path, version: int, remedy: str) -> dict[str, np.ndarray]:
    """`remedy` tells the user what to do about a damaged file."""
    try:
        with path.open("rb") as stream, np.load(stream) as archive:
            arrays = dict(archive)
        found = int(arrays.pop("version"))
    except (zipfile.BadZipFile, ValueError, EOFError, KeyError):
        raise UserError(f"{path} is cut short or damaged. {remedy}") from None
    if found > version:
        raise UserError(f"{path} has format version {found}. Upgrade compiler-opt to read it.")
    return arrays
