"""The command line of `compiler-opt-cc`."""

import gc
import os
import sys

from compiler_opt.clang.driver_command import DriverCommand
from compiler_opt.errors import UserError
from compiler_opt.launcher import caches, child

_USAGE = "usage: compiler-opt-cc --policy_path=POLICY [ccache] COMPILER ARGS..."
_HELP = f"""{_USAGE}

Runs a clang command with the policy directory POLICY in charge of inlining.

  CMake        -DCMAKE_CXX_COMPILER_LAUNCHER="compiler-opt-cc;--policy_path=$PWD/POLICY"
  Make, Meson  CC="compiler-opt-cc --policy_path=$PWD/POLICY clang"
"""


def main() -> None:
    gc.disable()  # The process is short-lived, and its imports would set off several collections.
    try:
        status = _run(sys.argv[1:])
    except UserError as error:
        status = _complain(str(error))
    except OSError as error:
        status = _complain(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except KeyboardInterrupt:
        status = -child.INTERRUPT
    child.exit_like(status)


def _run(arguments: list[str]) -> int:
    if arguments[:1] in (["-h"], ["--help"]):
        print(_HELP, end="", flush=True)
        return 0
    folder, words = _split(arguments)
    try:
        command = DriverCommand(words)
    except ValueError as error:
        raise UserError(f"{error}.\n  {_USAGE}") from None
    if command.sources:
        caches.refuse_outer(folder)
    if not command.code_sources:
        child.become(words)
    # Only now, so that links and preprocessing start sooner.
    from compiler_opt.launcher import compilation

    return compilation.run(folder, words, command)


def _split(arguments: list[str]) -> tuple[str, list[str]]:
    """The policy directory, and the command."""
    flag, joined, folder = (arguments or [""])[0].partition("=")
    words = arguments[1:]
    if not joined and words:
        folder, *words = words
    if flag != "--policy_path" or not folder:
        raise UserError(f"the first argument must be --policy_path, with a folder.\n  {_USAGE}")
    return os.path.expanduser(folder), words[1:] if words[:1] == ["--"] else words


def _complain(message: str) -> int:
    print(f"compiler-opt-cc: error: {message}", file=sys.stderr, flush=True)
    return 1
