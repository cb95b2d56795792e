"""The command line of `compiler-opt-cc`."""

import gc
import os
import sys

from compiler_opt.clang.driver_command import DriverCommand
from compiler_opt.errors import UserError
from compiler_opt.launcher import caches, child
from compiler_opt.link import bitcode_inputs

_USAGE = "usage: compiler-opt-cc --policy_path=POLICY [ccache] COMPILER ARGS..."
_HELP = f"""{_USAGE}

Runs a clang command with the policy directory POLICY in charge of inlining.

  CMake        -DCMAKE_CXX_COMPILER_LAUNCHER="compiler-opt-cc;--policy_path=$PWD/POLICY"
  Make, Meson  CC="compiler-opt-cc --policy_path=$PWD/POLICY clang"

With LTO, CMake also needs the same value in -DCMAKE_CXX_LINKER_LAUNCHER.
"""
# Clang's driver is made to run the launcher as its linker. These tell it so.
_LINKER = "COMPILER_OPT_LINKER"
_LINK_POLICY = "COMPILER_OPT_LINK_POLICY"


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
    if linker := os.environ.pop(_LINKER, None):
        from compiler_opt.launcher import linking

        return linking.link(os.environ.pop(_LINK_POLICY), [linker, *arguments])
    if arguments[:1] in (["-h"], ["--help"]):
        print(_HELP, end="", flush=True)
        return 0
    folder, words = _split(arguments)
    try:
        command = DriverCommand(words)
    except ValueError as error:
        raise UserError(f"{error}.\n  {_USAGE}") from None
    if command.links and (policy := _policy_for_link(folder, command)):
        from compiler_opt.launcher import linking
        from compiler_opt.link.linker_command import is_linker

        if is_linker(words[0]):
            return linking.link(policy, words)
        if linker := linking.real_linker(command):
            os.environ.update({_LINKER: linker, _LINK_POLICY: os.path.abspath(policy)})
            more = ["-fuse-ld=lld", f"--ld-path={os.path.abspath(sys.argv[0])}"]
            end = words.index("--") if "--" in command.arguments else len(words)
            words = [*words[:end], *more, *words[end:]]
    if command.sources:
        caches.refuse_outer(folder)
    if not command.code_sources:
        child.become(words)
    # Only now, so that links and preprocessing start sooner.
    from compiler_opt.launcher import compilation

    return compilation.run(folder, words, command)


def _policy_for_link(folder: str, command: DriverCommand) -> str | None:
    """None if the link is without LTO, or the policy is not for it."""
    compiles_bitcode = command.lto and command.code_sources
    if not (compiles_bitcode or bitcode_inputs.find(bitcode_inputs.joined(command.arguments), ".")):
        return None
    from compiler_opt.launcher.advice import Advice
    from compiler_opt.policy import link_policy

    if policy := link_policy.folder_of(folder):
        Advice(policy)  # Refuses a missing one.
    return policy if policy and Advice(folder).suits(command) else None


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
