"""Names modules after their objects. A name is unique, and the same in any checkout."""

import collections
import os
from collections.abc import Sequence
from pathlib import Path


def module_names(objects: Sequence[tuple[Path, Path]]) -> list[str]:
    """A name for each pair of absolute paths: a working directory, and an object made in it.

    The name is the object's path from that directory, as in ml-compiler-opt. Objects that would
    share a name are named from the top of the build instead, and numbered if that is not enough.
    """
    if not objects:
        return []
    top = Path(os.path.commonpath([directory for directory, _ in objects]))
    plain = [_downward_path(path, directory) for directory, path in objects]
    uses = collections.Counter(plain)
    names: dict[str, None] = {}
    numbers: dict[str, int] = {}
    for name, (_, path) in zip(plain, objects, strict=True):
        if uses[name] > 1:
            name = _downward_path(path, top)
        unique = name
        while unique in names or (unique != name and unique in uses):
            numbers[name] = numbers.get(name, 1) + 1
            unique = f"{name}.{numbers[name]}"
        names[unique] = None
    return list(names)


def _downward_path(path: Path, start: Path) -> str:
    parts = os.path.relpath(path, start).split("/")
    return "/".join(part for part in parts if part not in (".", "..")) or "object"
