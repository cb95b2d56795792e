"""Which clang made a corpus. Another one may refuse its flags, and gives other code."""

import contextlib
import os
import re
from pathlib import Path

from compiler_opt.corpus.corpus import Corpus
from compiler_opt.errors import UserError

_VERSION_SAMPLES = 20


def major(corpus: Corpus) -> int | None:
    """The newest clang that signed the bitcode, going by each program's smallest modules."""
    majors = [
        int(match[1])
        for program in corpus.programs
        for module in sorted(program.modules, key=lambda m: m.bitcode_bytes)[:_VERSION_SAMPLES]
        if module.bitcode_bytes
        and (match := re.search(rb"clang version (\d+)\.", module.bitcode.read_bytes()))
    ]
    return max(majors, default=None)


def places(corpus: Corpus) -> list[Path]:
    """Where its commands say that clang is, if it still is. SDKs keep theirs off PATH."""
    found = []
    for program in corpus.programs:
        with contextlib.suppress(UserError, OSError, ValueError, IndexError):
            arguments = program.modules[0].arguments()
            # The driver passes PREFIX/lib/clang/VERSION, and is itself in PREFIX/bin.
            resources = Path(arguments[arguments.index("-resource-dir") + 1])
            if resources.is_absolute():
                found.append(Path(os.path.normpath(resources / "../../../bin/clang")))
    return [path for path in dict.fromkeys(found) if os.access(path, os.X_OK)]
