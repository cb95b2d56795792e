"""LLVM's options hold for a whole command, so sources with choices each need one of their own."""

import os
import sys

from compiler_opt.clang.driver_command import DriverCommand
from compiler_opt.launcher import attempt, messages, temporary

# With these, a command that also links writes files whose names depend on its being one command.
_NAMING_FILES = (
    *("-gsplit-dwarf", "--coverage", "-coverage", "-ftest-coverage", "-fprofile-arcs"),
    *("-save-temps", "--save-temps", "-fstack-usage", "-ftime-trace", "-fsave-optimization-record"),
)
# A part of the command has no use for the other parts' flags.
_QUIET = "-Qunused-arguments"


def run(folder: str, command: DriverCommand) -> int | None:
    """The exit status, or None if the command has to run whole."""
    if not _can_be_split(command):
        messages.warn_once(
            f"a command compiles {' and '.join(command.code_sources[:2])} together, so they get "
            "only the policy's inlining. For its whole gain, compile each by itself."
        )
        return None
    start = [sys.executable, os.path.abspath(sys.argv[0]), f"--policy_path={folder}"]
    start += [*messages.strict_flag, *command.wrappers, command.compiler]
    scratch = temporary.new_folder()
    try:
        objects, status = {}, 0
        for number, source in enumerate(command.sources):
            own = [word for word in command.arguments if word not in command.sources]
            if command.links:
                objects[source] = f"{scratch}/{number}.o"
                own += [_QUIET, "-c", "-o", objects[source]]
            result = attempt.run([*start, *own, source])
            # Clang too goes on with the other sources after an error.
            status = result.show() or status
            if result.interrupted:
                return status
        if status or not command.links:
            return status
        link = [objects.get(word, word) for word in command.arguments]
        return attempt.run([*start, _QUIET, *link]).show()
    finally:
        temporary.remove(scratch)


def _can_be_split(command: DriverCommand) -> bool:
    words = command.arguments
    if any(words.count(source) != 1 or source == "-" for source in command.sources):
        return False
    if any(word.startswith(("-x", "--language", "-MF", "-MJ")) or word == "--" for word in words):
        return False
    if not command.links:
        return command.named_output is None
    return not command.dependency_flags and not any(w.startswith(_NAMING_FILES) for w in words)
