"""Keeps a command from replacing a user's file that has the name of one of its outputs.

Our files are known by their content, so those of earlier versions and in copied folders count too.
"""

import json
import zipfile
from collections.abc import Callable
from pathlib import Path

from compiler_opt.errors import UserError

IsOurs = Callable[[Path], bool]

REMEDY = "Move it away, or choose another output folder."


def check_file(path: Path, is_ours: IsOurs, remedy: str = REMEDY) -> None:
    if path.exists() and not (path.is_file() and is_ours(path)):
        raise UserError(
            f"{path} would be replaced, but it is not from compiler-opt, or is damaged.\n  {remedy}"
        )


def check_folder(path: Path, is_ours: IsOurs = lambda _: True) -> None:
    """An empty folder is anyone's."""
    if path.exists() and not path.is_dir():
        raise UserError(f"{path} is a file, where this command needs a folder.\n  {REMEDY}")
    if path.exists() and any(path.iterdir()) and not is_ours(path):
        raise UserError(f"{path} would be written to, but holds another tool's files.\n  {REMEDY}")


def json_with(*keys: str) -> IsOurs:
    """Knows a JSON object by some of its keys."""

    def is_ours(path: Path) -> bool:
        try:
            fields = json.loads(path.read_bytes())
        except (ValueError, RecursionError):
            return False
        return isinstance(fields, dict) and fields.keys() >= set(keys)

    return is_ours


def archive_with(*arrays: str) -> IsOurs:
    """Knows a NumPy archive by the names of some of its arrays."""

    def is_ours(path: Path) -> bool:
        try:
            with zipfile.ZipFile(path) as archive:
                return set(archive.namelist()) >= {f"{name}.npy" for name in ("version", *arrays)}
        except zipfile.BadZipFile:
            # Ours start with their version. The reader refuses one that is cut short.
            return b"version.npy" in head(path, 64)

    return is_ours


def head(path: Path, size: int) -> bytes:
    with path.open("rb") as stream:
        return stream.read(size)
