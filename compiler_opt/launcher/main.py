"""The command line of `compiler-opt-cc`."""

import gc
import os
import sys

from compiler_opt.clang.driver_command import DriverCommand
from compiler_opt.errors import UserError
from compiler_opt.launcher import child, messages, outer_cache, streams
from compiler_opt.policy.directory import PolicyDirectory

_USAGE = "usage: compiler-opt-cc [--policy_path=POLICY] [--strict] [ccache] COMPILER ARGS..."
_HELP = f"""{_USAGE}

Runs a clang command under a policy, which makes the code smaller.

  --policy_path  A policy directory, as from compiler-opt shrink. Default: the bundled policy.
  --strict       Stop with an error where the launcher would warn and go on.

  CMake        -DCMAKE_CXX_COMPILER_LAUNCHER="compiler-opt-cc;--policy_path=$PWD/POLICY"
  Make, Meson  CC="compiler-opt-cc --policy_path=$PWD/POLICY clang"

With LTO, CMake also needs the same value in -DCMAKE_CXX_LINKER_LAUNCHER.
"""


def main() -> None:
    gc.disable()  # The process is short-lived, and its imports would set off several collections.
    try:
        streams.open_standard()
        status = _run(sys.argv[1:])
    except UserError as error:
        status = _complain(str(error))
    except OSError as error:
        status = _complain(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except KeyboardInterrupt:
        status = -child.INTERRUPT
    child.exit_like(status)


def _run(arguments: list[str]) -> int:
    if arguments[:1] == ["--distribute"]:
        from compiler_opt.launcher import distributor

        return distributor.distribute(arguments[1:])
    if arguments[:1] in (["-h"], ["--help"]):
        messages.write(1, _HELP.encode())
        return 0
    folder, words = _split(arguments)
    if pipe := streams.named_pipe([word for word in words if word.startswith("@")]):
        _run_plain(words, pipe)
    streams.make_rereadable(words)
    try:
        command = DriverCommand(words)
    except ValueError as error:
        raise UserError(f"{error}.\n  {_USAGE}") from None
    if command.sources and (status := outer_cache.check(folder, words, command)) is not None:
        return status
    if not command.code_sources and not command.links:
        child.become(words)
    # Only now, so that preprocessing starts sooner.
    from compiler_opt.launcher import run, steps

    streams.make_rereadable(command.arguments, reads_stdin="-" in command.code_sources)
    if pipe := streams.named_pipe(command.arguments):
        _run_plain(words, pipe)
    found = steps.of(folder, words, command)
    if any(step.needs_own_commands for step in found):
        from compiler_opt.launcher import several_sources

        if (status := several_sources.run(folder, command)) is not None:
            return status
    try:
        return run.run(words, command, found)
    except messages.StrictError:
        # As after clang's own errors. Otherwise the next build would take it for up to date.
        if command.output and os.path.isfile(command.output) and not os.path.islink(command.output):
            os.unlink(command.output)
        raise


def _run_plain(words: list[str], pipe: str) -> None:
    messages.warn(f"this command runs without the policy, since {pipe} can be read only once.")
    child.become(words)


def _split(arguments: list[str]) -> tuple[str, list[str]]:
    """The policy directory, and the command."""
    folder, words = PolicyDirectory.bundled().path, list(arguments)
    while words and words[0].startswith("-") and (word := words.pop(0)) != "--":
        flag, joined, value = word.partition("=")
        if word == messages.STRICT:
            messages.be_strict()
        elif flag != "--policy_path":
            raise UserError(f"{word} is not an option of the launcher.\n  {_USAGE}")
        elif not (folder := value if joined else "".join(words[:1]) and words.pop(0)):
            raise UserError(f"--policy_path needs a folder.\n  {_USAGE}")
    return os.path.expanduser(folder), words


def _complain(message: str) -> int:
    messages.say("error", message)
    return 1


if __name__ == "__main__":
    main()
