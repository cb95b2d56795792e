"""Finds the inputs that make a link an LTO link.

The launcher does this on every link, so only cheap modules may be imported here.
"""

import mmap
import os
from _collections_abc import Iterator, Sequence

MAGIC = b"BC\xc0\xde"
ARCHIVE_MAGIC = b"!<arch>\n"
THIN_ARCHIVE_MAGIC = b"!<thin>\n"
# What ends the header of an archive's member.
_HEADER_END = b"`\n"

_STATIC = frozenset({"Bstatic", "static", "dn", "non_shared"})
_DYNAMIC = frozenset({"Bdynamic", "dy", "call_shared"})
# The argument after one of these is not an input, even if a file has that name.
_NAMING = frozenset(
    {
        *("soname", "h", "rpath", "rpath-link", "dynamic-linker", "exclude-libs", "f", "F"),
        *("m", "z", "e", "entry", "u", "undefined", "y", "wrap", "defsym", "mllvm", "o", "output"),
    }
)
_JOINED = {"L": "-L", "library-path": "-L", "l": "-l", "library": "-l"}


def option_name(argument: str) -> str:
    """`--icf=safe` gives "icf". What is no option gives the empty string."""
    return argument.lstrip("-").partition("=")[0] if argument.startswith("-") else ""


def joined(arguments: Sequence[str]) -> list[str]:
    """Rewrites each library as the one word `-lNAME`, and each search folder as `-LFOLDER`."""
    words = []
    rest = iter(arguments)
    for argument in rest:
        name = option_name(argument)
        if name in _JOINED and not argument.startswith("-L="):
            value = argument.partition("=")[2] if "=" in argument else next(rest, "")
            argument = _JOINED[name] + value
        words.append(argument)
    return words


def inputs(words: Sequence[str]) -> Iterator[tuple[str, bool, bool]]:
    """Each word, whether it may name an input, and whether `-l` takes only archives there."""
    static = [False]
    for before, word in zip(("", *words), words, strict=False):
        name = option_name(word)
        if name in _STATIC | _DYNAMIC:
            static[-1] = name in _STATIC
        elif name == "push-state":
            static.append(static[-1])
        elif name == "pop-state" and len(static) > 1:
            static.pop()
        yield word, "=" in before or option_name(before) not in _NAMING, static[-1]


def library_files(library: str, static: bool) -> list[str]:
    """The names that `-l` looks for in each folder, in order."""
    if library.startswith(":"):
        return [library[1:]]
    return [f"lib{library}.so", f"lib{library}.a"][static:]


def find(words: Sequence[str], directory: str) -> dict[int, str]:
    """The path of each input with bitcode, by its position in `words`, which come from `joined`."""
    folders = [os.path.join(directory, word[2:]) for word in words if word.startswith("-L")]
    found = {}
    for position, (word, is_input, static) in enumerate(inputs(words)):
        paths = []
        if is_input and word.startswith("-l"):
            names = library_files(word[2:], static)
            paths = [os.path.join(folder, name) for folder in folders for name in names]
        elif is_input and not word.startswith("-"):
            paths = [os.path.join(directory, word)]
        path = next(filter(os.path.isfile, paths), None)
        if path and _holds_bitcode(path):
            found[position] = path
    return found


def is_bitcode(path: str) -> bool:
    with open(path, "rb") as file:
        return file.read(len(MAGIC)) == MAGIC


def _holds_bitcode(path: str) -> bool:
    with open(path, "rb") as file:
        start = file.read(len(ARCHIVE_MAGIC))
        if start not in (ARCHIVE_MAGIC, THIN_ARCHIVE_MAGIC):
            return start.startswith(MAGIC)
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            if start == ARCHIVE_MAGIC:
                return content.find(_HEADER_END + MAGIC) >= 0
            # A thin archive lists its members' paths in the member named "//".
            table = content[content.find(_HEADER_END, content.find(b"//".ljust(16))) + 2 :]
    paths = (os.path.join(os.path.dirname(path), os.fsdecode(n)) for n in table.split(b"/\n"))
    return any(map(is_bitcode, filter(os.path.isfile, paths)))
