"""A step of a build, and the simple commands in its shell code."""

import dataclasses
import glob
import re
import shlex
from pathlib import Path

from compiler_opt.clang.driver_command import DriverCommand

_PUNCTUATION = "&|;<>()"
_REDIRECTIONS = frozenset({">", ">>", "<", ">&", "&>"})
_KEYWORDS = frozenset({"if", "then", "elif", "else", "do", "{", "}", "!", "exec", "time"})


class Unreadable(Exception):
    """The build's commands cannot be listed. The text says why."""


@dataclasses.dataclass(frozen=True)
class BuildStep:
    commands: list[DriverCommand]
    output: str = ""
    """The file that it makes, where the build system says so."""

    @classmethod
    def parse(cls, script: str, directory: Path, output: str = "") -> "BuildStep":
        try:
            return cls(split(script, directory), output)
        except ValueError:
            return cls([], output)  # A custom step can hold any shell code. Link steps are plain.


def split(script: str, directory: Path) -> list[DriverCommand]:
    """The simple commands of a shell script, each with its directory. Raises `ValueError`."""
    script = script.replace("\\\n", " ").replace("\n", " ; ").replace("\\$", "$")
    lexer = shlex.shlex(script, posix=True, punctuation_chars=_PUNCTUATION)
    lexer.whitespace_split, lexer.commenters = True, ""
    commands = []
    words: list[str] = []
    outside: list[Path] = []
    tokens = iter([*lexer, ";"])
    for token in tokens:
        if token in _REDIRECTIONS:
            next(tokens, None)
            if words[-1:] in (["1"], ["2"]):
                words.pop()
        elif not token or token.strip(_PUNCTUATION):
            if words or token not in _KEYWORDS:
                words += _matches(token, directory)
        else:
            if words[:1] == ["cd"]:
                directory /= words[-1]
            elif words:
                commands += _command(words, directory)
            words = []
            for mark in token:  # A subshell's `cd` ends with it.
                if mark == "(":
                    outside.append(directory)
                elif mark == ")" and outside:
                    directory = outside.pop()
    return commands


def _matches(word: str, directory: Path) -> list[str]:
    if word.startswith("-") or not re.search(r"[*?\[]", word):
        return [word]
    return sorted(glob.glob(word, root_dir=directory)) or [word]  # noqa: PTH207


def _command(words: list[str], directory: Path) -> list[DriverCommand]:
    if "--" in words and re.match(r"v?python|bear$", Path(words[0]).name):
        words = words[words.index("--") + 1 :]  # As Chromium's toolchains wrap the linker.
    if all(re.match(r"\w+=", word) for word in words):
        return []
    return [DriverCommand(words, str(directory))]
