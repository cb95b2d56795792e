"""Asks a build's own compiler what it would run, with `-###`."""

import os
import shlex
import subprocess
from collections.abc import Sequence

from compiler_opt.clang.driver_command import DriverCommand
from compiler_opt.process.cancellation import CancellationManager, ProcessFailed


def ask(
    manager: CancellationManager, command: DriverCommand, words: Sequence[str], check: bool = True
) -> str:
    """All that the command's compiler prints when it is given `words` as its arguments.

    Raises `ProcessFailed` if the compiler does not start, and with `check` also if it fails.
    """
    printed = None
    try:
        with manager.start(
            [command.compiler, *words],
            cwd=command.directory,
            env=command.environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        ) as process:
            printed = os.fsdecode(process.communicate()[0])
    except ProcessFailed as error:
        if check or printed is None:
            raise ProcessFailed(f"{error}\n{printed or ''}".strip()) from None
    return printed or ""


def parse(printed: str, start: str) -> list[list[str]]:
    """The commands on the lines that begin with `start`. Raises `ValueError` for an open quote."""
    lines = (line for line in printed.split("\n") if line.startswith(start))
    # Clang escapes dollar signs as a shell needs, and shlex would keep that backslash.
    return [shlex.split(line.replace("\\$", "$")) for line in lines]
