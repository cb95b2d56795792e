"""Passes more arguments than a command line holds."""

import os
import re
from collections.abc import Iterable
from pathlib import Path


def write(path: Path, words: Iterable[str]) -> str:
    """Writes `words` as GNU and LLVM tools both read them, and returns the argument to pass."""
    lines = (re.sub(r"""[\s'"\\]""", r"\\\g<0>", word) or '""' for word in words)
    path.write_bytes(os.fsencode("\n".join(lines) + "\n"))
    return f"@{path}"
