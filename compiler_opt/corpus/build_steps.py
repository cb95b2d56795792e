"""Lists the commands that a build runs, without running or changing it."""

import glob
import json
import os
import shlex
import shutil
from pathlib import Path

from compiler_opt.clang.driver_command import DriverCommand
from compiler_opt.corpus.build import Build
from compiler_opt.process.cancellation import CancellationManager, ProcessFailed

_SEPARATORS = frozenset({"&&", "||", ";", "|", "&"})
_REDIRECTIONS = frozenset({">", ">>", "<", ">&", "&>"})


class Unreadable(Exception):
    """The build's commands cannot be listed. The text says why."""


def top_folder(build: Build) -> Path:
    """The build folder. Editors like a link to its database in the source folder."""
    origin = build.origin.resolve()
    return origin if origin.is_dir() else origin.parent


def read(folder: Path, manager: CancellationManager) -> list[DriverCommand]:
    """The commands of a Ninja build, or the link steps of CMake's Makefiles."""
    targets = folder / "CMakeFiles" / "TargetDirectories.txt"
    if (folder / "build.ninja").is_file():
        scripts = [(script, folder) for script in _ninja_scripts(folder, manager)]
    elif targets.is_file():
        files = [Path(line, "link.txt") for line in os.fsdecode(targets.read_bytes()).splitlines()]
        scripts = [(os.fsdecode(f.read_bytes()), f.parents[2]) for f in files if f.is_file()]
    else:
        raise Unreadable(f"{folder} is neither a Ninja build nor one of CMake's Makefiles")
    commands = []
    for script, directory in scripts:
        try:
            commands += split(script, directory)
        except ValueError:
            continue  # A custom step can hold any shell code. Link steps are plain.
    return commands


def _ninja_scripts(folder: Path, manager: CancellationManager) -> list[str]:
    ninja = shutil.which("ninja") or shutil.which("ninja-build")
    if not ninja:
        raise Unreadable(f"ninja, which reads {folder / 'build.ninja'}, is not on PATH")
    try:
        # With -x it fills in response files, which exist only while their step runs.
        steps = json.loads(os.fsdecode(manager.run([ninja, "-t", "compdb", "-x"], cwd=folder)))
    except (ProcessFailed, ValueError) as error:
        raise Unreadable(f"ninja cannot list the steps in {folder}: {error}") from None
    return list(dict.fromkeys(step["command"] for step in steps))


def split(script: str, directory: Path, wildcards: bool = False) -> list[DriverCommand]:
    """The simple commands of a shell script, each with its directory. Raises `ValueError`."""
    script = script.replace("\\\n", " ").replace("\n", " ; ").replace("\\$", "$")
    lexer = shlex.shlex(script, posix=True, punctuation_chars="&|;<>")
    lexer.whitespace_split, lexer.commenters = True, ""
    commands = []
    words: list[str] = []
    tokens = iter([*lexer, ";"])
    for token in tokens:
        if token in _REDIRECTIONS:
            next(tokens, None)
            if words[-1:] in (["1"], ["2"]):
                words.pop()
        elif token not in _SEPARATORS:
            words += (wildcards and sorted(glob.glob(token, root_dir=directory))) or [token]  # noqa: PTH207
        elif words:
            if words[0] == "cd":
                directory /= words[-1]
            else:
                commands.append(DriverCommand(words, str(directory)))
            words = []
    return commands
