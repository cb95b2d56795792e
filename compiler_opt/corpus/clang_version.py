"""Finds the clang that made a corpus. Another version may refuse its flags or give other code."""

import contextlib
import os
import re
from pathlib import Path

from compiler_opt.corpus.corpus import Corpus
from compiler_opt.errors import UserError

_VERSION_SAMPLES = 20


def major(corpus: Corpus) -> int | None:
    """The newest major version that is named in the bitcode of each program's smallest modules."""
    majors = [
        int(match[1])
        for program in corpus.programs
        for module in sorted(program.modules, key=lambda m: m.bitcode_bytes)[:_VERSION_SAMPLES]
        if module.bitcode_bytes
        and (match := re.search(rb"clang version (\d+)\.", module.bitcode.read_bytes()))
    ]
    return max(majors, default=None)


def places(corpus: Corpus) -> list[Path]:
    """The paths of clang that the commands imply and that exist. An SDK's is not on PATH."""
    found = []
    for program in corpus.programs:
        with contextlib.suppress(UserError, OSError, ValueError, IndexError):
            arguments = program.modules[0].arguments()
            # The driver passes PREFIX/lib/clang/VERSION, and is itself in PREFIX/bin.
            resources = Path(arguments[arguments.index("-resource-dir") + 1])
            if resources.is_absolute():
                found.append(Path(os.path.normpath(resources / "../../../bin/clang")))
    return [path for path in dict.fromkeys(found) if os.access(path, os.X_OK)]
