"""Keeps the user's own files in a corpus folder from being replaced."""

import json
import os
from pathlib import Path

from compiler_opt.errors import UserError


def refusal(path: Path) -> UserError:
    return UserError(
        f"{path} would be replaced, but it is not a corpus file, or is damaged. Nothing was "
        "changed.\n  Move or delete it, or choose another --output_dir."
    )


def check_json(path: Path, keys: set[str]) -> None:
    """Raises `UserError` unless `path` is absent, or a JSON object with all of `keys`."""
    if not os.path.lexists(path):
        return
    try:
        fields = json.loads(path.read_bytes()) if path.is_file() else None
    except (OSError, ValueError):
        fields = None
    if not isinstance(fields, dict) or not keys <= fields.keys():
        raise refusal(path)
