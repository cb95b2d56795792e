"""Finds the files that a linker script names."""

import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path

_MAX_BYTES = 4_000_000
_COMMENT = re.compile(r"/\*.*?\*/", re.DOTALL)
_NAME = re.compile(r'(?<=")[^"\n]+(?=")|[^\s"(),;:{}]+')
# Only after these keywords does a name stand for a file to read. Elsewhere it is a pattern.
_READING = re.compile(r"\b(?:INPUT|GROUP|STARTUP)\s*\(((?:[^()]|\([^()]*\))*)\)|\bINCLUDE\s+(\S+)")
_SEARCH_DIR = re.compile(r'\bSEARCH_DIR\s*\(\s*"?([^")]+?)"?\s*\)')
_PATTERN = re.compile(r"([^\s(){};:*?\"]+\.(?:o|obj))\"?\s*\(")
_ABSOLUTE = re.compile(r'(?<![^\s"(),;{}])/(?=[\w.])[^\s"(),;:{}]+|(?<=")/[^"\n:]+')


def read(path: Path) -> str | None:
    """The text without comments, or None for a binary file."""
    try:
        with path.open("rb") as file:
            start = file.read(64)
            if b"\0" in start or start.startswith(b"!<"):
                return None
            return _COMMENT.sub(" ", os.fsdecode(start + file.read(_MAX_BYTES)))
    except OSError:
        return None


def inputs(script: str) -> Iterator[str]:
    """The names in `INPUT`, `GROUP`, `STARTUP` and `INCLUDE`, which may be `-lNAME`."""
    for match in _READING.finditer(script):
        yield from (name for name in _NAME.findall(match[1] or match[2] or "") if name.strip())


def placed_objects(script: str) -> list[str]:
    """The objects that it places by name, without a wildcard. GNU ld opens these by itself."""
    return _PATTERN.findall(script)


def search_folders(script: str) -> list[str]:
    return _SEARCH_DIR.findall(script)


def with_paths(script: str, rename: Callable[[str], str]) -> str:
    """Renames each absolute path or pattern."""
    return _ABSOLUTE.sub(lambda match: rename(match[0]), script)
