"""What `--exclude_files` and `--exclude_functions` match.

Few policies exclude anything, so the slow imports are inside the functions.
"""

import os
from _collections_abc import Callable, Iterator, Sequence

from compiler_opt.errors import UserError


def matches_file(glob: str, source: str, policy: str = "") -> bool:
    """Whether `glob` matches the end of the path, or a folder on it.

    `*` stays inside one part of the path, and `**` spans parts. A glob without a slash matches
    only the file's name. So that nothing depends on where the checkout is, a match must reach
    into the project: the folder that holds both the source and the `policy` directory.
    """
    from fnmatch import fnmatchcase

    wanted = [part for part in glob.split("/") if part not in ("", ".", "..")]
    parts = os.path.normpath(source).split("/")
    if "/" not in glob:
        return fnmatchcase(parts[-1], glob)
    # The positions in `parts` at which the rest of the glob may start.
    positions = set(range(len(parts)))
    for pattern in [*wanted[:-1], "*"] if wanted[-1:] == ["**"] else wanted:
        if pattern == "**":
            positions = set(range(min(positions, default=len(parts) + 1), len(parts) + 1))
        else:
            positions = {
                n + 1 for n in positions if n < len(parts) and fnmatchcase(parts[n], pattern)
            }
    project = os.path.commonprefix([parts[:-1], policy.split("/")])  # noqa: RUF071 (of lists)
    return max(positions, default=0) > len(project)


def matching_functions(regexes: Sequence[str], symbols: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Each of `symbols` in which a regex is found, with its name as the source spells it.

    A C++ function has three spellings: `_ZN5Motor4stepEi`, `Motor::step(int)` and `Motor::step`.
    """
    if not regexes:
        return
    import re

    try:
        patterns = list(map(re.compile, regexes))
    except re.error as error:
        raise UserError(f"--exclude_functions={error.pattern!s} is not a regex: {error}") from None
    demangle: Callable[[str], str] = str
    if any(symbol.startswith("_Z") for symbol in symbols):
        demangle = _demangler()
    for symbol in symbols:
        # LTO adds suffixes to the names of static functions.
        name = demangle(re.sub(r"(\.llvm)?\.\d+$", "", symbol))
        bare = name.replace("(anonymous namespace)::", "").partition("(")[0]
        if any(pattern.search(each) for pattern in patterns for each in (symbol, name, bare)):
            yield symbol, name


def _demangler() -> Callable[[str], str]:
    import ctypes

    demangle = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
    demangle.restype = ctypes.c_void_p
    free = ctypes.CDLL(None).free

    def demangled(symbol: str) -> str:
        text = symbol.startswith("_Z") and demangle(os.fsencode(symbol), None, None, None)
        if not text:
            return symbol
        name = os.fsdecode(ctypes.string_at(text))
        free(ctypes.c_void_p(text))
        return name

    return demangled
