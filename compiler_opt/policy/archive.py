"""Our own binary files: NumPy archives that carry a format version."""

import io
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from compiler_opt.errors import UserError

T = TypeVar("T")


def render(version: int, arrays: Mapping[str, Any]) -> bytes:
    np.savez(stream := io.BytesIO(), version=version, **arrays)
    return stream.getvalue()


def read(path: Path, version: int, remedy: str, convert: Callable[[dict[str, np.ndarray]], T]) -> T:
    """Gives the arrays to `convert`. `remedy` tells the user what to do about a damaged file."""
    try:
        with path.open("rb") as stream, np.load(stream) as archive:
            arrays = dict(archive)
        if (found := int(arrays.pop("version"))) > version:
            raise UserError(f"{path} has format version {found}. Upgrade compiler-opt to read it.")
        return convert(arrays)
    except (zipfile.BadZipFile, ValueError, EOFError, LookupError, TypeError, AttributeError):
        raise UserError(f"{path} is cut short or damaged. {remedy}") from None
