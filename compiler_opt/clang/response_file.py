"""Reads and writes `@file` arguments, by the rules of LLVM's Support/CommandLine.cpp.

The launcher imports this on every compile, so `re` is imported only for files that need it.
"""

import os
from _collections_abc import Iterable

_UTF_16_MARKS = (b"\xff\xfe", b"\xfe\xff")
_UTF_8_MARK = b"\xef\xbb\xbf"
# Unlike in a shell, a backslash escapes inside single quotes too, and a quote may stay open.
_GNU_QUOTED = r"""(['"])((?:\\.|(?!\1).)*)(?:\1|\Z)"""
_GNU_WORD = rf"""(?:\\.|{_GNU_QUOTED}|[^ \t\r\n])+"""
_WINDOWS_WORD = r"""(?:\\\\|\\"|"(?:\\\\|\\"|[^"])*"?|[^ \t\r\n])+"""


def write(path: os.PathLike[str], words: Iterable[str]) -> str:
    """Writes `words` as GNU and LLVM tools both read them, and returns the argument to pass."""
    import re

    lines = (re.sub(r"""[\s'"\\]""", r"\\\g<0>", word) or '""' for word in words)
    with open(path, "wb") as file:
        file.write(os.fsencode("\n".join(lines) + "\n"))
    return f"@{path}"


def expand(arguments: list[str], directory: str) -> list[str]:
    """Replaces each `@file` by its content. Raises ValueError for one that includes itself.

    As in clang, a nested name is relative to the working directory, and the name of a file that
    cannot be read stays in place.
    """
    words_of = _split_windows if "--rsp-quoting=windows" in arguments else split

    def expanded(words: list[str], parents: tuple[str, ...]) -> Iterable[str]:
        for word in words:
            path = os.path.join(directory, word[1:]) if word.startswith("@") else ""
            if (text := _text(path) if path else None) is None:
                yield word
            elif (real := os.path.realpath(path)) in parents:
                raise ValueError(f"response file {real} includes itself")
            else:
                yield from expanded(words_of(text), (*parents, real))

    return list(expanded(arguments, ()))


def _text(path: str) -> str | None:
    try:
        with open(path, "rb") as file:
            content = file.read()
    except (OSError, ValueError):
        return None
    if content.startswith(_UTF_16_MARKS):
        return content.decode("utf-16", errors="replace")
    return os.fsdecode(content.removeprefix(_UTF_8_MARK))


def split(text: str) -> list[str]:
    """Also reads the commands that `clang -###` prints."""
    if not any(special in text for special in "\\'\""):
        spaced = text.translate(dict.fromkeys(b"\t\r\n", " "))
        return [word for word in spaced.split(" ") if word]
    import re

    def unquoted(match: "re.Match[str]") -> str:
        return match[3] or re.sub(r"\\(.)", r"\1", match[2], flags=re.DOTALL)

    part = re.compile(rf"{_GNU_QUOTED}|\\(.)", re.DOTALL)
    words = (part.sub(unquoted, word[0]) for word in re.finditer(_GNU_WORD, text, re.DOTALL))
    return [word for word in words if word]


def _split_windows(text: str) -> list[str]:
    import re

    def unquoted(match: "re.Match[str]") -> str:
        """Backslashes are special only before a quote, where each pair gives one."""
        pairs, odd = divmod(len(match[1]), 2)
        return "\\" * pairs + '"' * odd

    return [re.sub(r'(\\*)"', unquoted, word) for word in re.findall(_WINDOWS_WORD, text)]
