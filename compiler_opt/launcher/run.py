"""Runs the user's command with the policy on the other end of LLVM's channel, or else without."""

import os
from _collections_abc import Callable

from compiler_opt.clang import channel, ir_dump
from compiler_opt.clang.driver_command import DriverCommand
from compiler_opt.launcher import attempt, caches, child, compiler, messages, streams
from compiler_opt.launcher.attempt import Attempt, ChannelFolder
from compiler_opt.launcher.step import Retry, Step
from compiler_opt.policy import files


class _NoDump(Exception):
    pass


def run(words: list[str], command: DriverCommand, steps: list[Step]) -> int:
    """Returns the command's exit status, or minus the signal that ended it."""
    subject = command.named_output or " ".join(command.code_sources) or "a.out"
    colored = _colored(words, command)
    try:
        while steps := [step for step in steps if step.active]:
            streams.rewind(command.code_sources)
            try:
                first, asked = converse(colored, command, steps)
            except Retry:
                continue
            if command.code_sources and not asked and not first.interrupted:
                # Silence is normal at -O0, after a syntax error and on a cache hit, but only
                # from clang.
                compiler.require_channel(command)
            if first.status == 0 or first.interrupted:
                return first.show()
            if not any(step.after_failure() for step in steps):
                streams.rewind(command.code_sources)
                return _again_without_policy(colored, first, subject)
    except OSError as error:
        messages.warn(f"{subject} is built without the policy: {error.strerror or error}.")
    except _NoDump:
        messages.warn(f"{subject} is built without the policy: its LLVM options hide the module.")
    streams.rewind(command.code_sources)
    child.become(words)


def converse(words: list[str], command: DriverCommand, steps: list[Step]) -> tuple[Attempt, bool]:
    """One attempt, and whether LLVM opened the channel. Raises `Retry`."""
    name = files.digest(*(step.digest for step in steps)).hex()
    latest: list[tuple[Step, list[ir_dump.ModuleInfo]]] = []
    with ChannelFolder() as folder:
        dump_folders = {step: f"{folder.for_clang}/{number}" for number, step in enumerate(steps)}

        def make_advisor(names: list[str]) -> channel.Advisor:
            # The step whose folder has a dump is the one that asks. A module with no new dump is
            # going through a second pipeline, as in a fat LTO object.
            for step, dump_folder in dump_folders.items():
                if dumped := ir_dump.take(dump_folder, step.choices.at_os):
                    latest[:] = [(step, dumped)]
            if not latest:
                raise _NoDump
            return latest[0][0].advisor(latest[0][1], names)

        def allocate(function: str) -> Callable[[bytes], bytes]:
            return latest[0][0].choices.allocation_advisor(function)

        flags = [
            flag
            for step, dump_folder in dump_folders.items()
            for flag in step.flags(f"{folder.for_clang}/{name}", dump_folder)
        ]
        ours = command.with_flags(words, flags)
        # A driver that is ended halfway leaves its temporary objects. They go with the folder.
        environment = {"TMPDIR": folder.path} if command.links else {}
        if any(step.choices for step in steps):
            environment |= caches.store_only_checked(f"{folder.for_clang}/{name}")
        try:
            result = folder.converse(ours, name, make_advisor, allocate, environment)
            for step in steps:
                step.check_choices(result, command.output, bool(latest))
            if result.status == 0:
                for step, dump_folder in dump_folders.items():
                    step.after_success(dump_folder)
        finally:
            for step, dump_folder in dump_folders.items():
                step.clean_up(dump_folder)
    return result, bool(latest)


def _again_without_policy(words: list[str], failed: Attempt, subject: str) -> int:
    """If the command is at fault itself, the user sees only what plain clang says."""
    if (status := attempt.run(words).show()) == 0:
        lines = [line for line in failed.printed.splitlines() if b"error" in line.lower()]
        # Without the word itself, which editors and log scanners would take for a failure.
        cause = os.fsdecode(_uncolored(lines[0]).rpartition(b"error:")[2].strip()) if lines else ""
        cause = f" ({cause})" if cause else ""
        messages.warn(f"{subject} fails with the policy{cause}, so it is built without.")
    return status


def _uncolored(line: bytes) -> bytes:
    first, *others = line.split(b"\x1b[")
    return first + b"".join(each.partition(b"m")[2] for each in others)


def _colored(words: list[str], command: DriverCommand) -> list[str]:
    """Clang cannot see the terminal while its output is held back. The user's own flag wins."""
    wanted = os.isatty(2) and os.environ.get("TERM", "dumb") != "dumb"
    recorded = any("record-" in word for word in command.arguments)
    if not wanted or recorded or os.environ.get("NO_COLOR") or not command.code_sources:
        return words
    position = len(command.wrappers) + 1 + (command.arguments[0] == "-cc1")
    return [*words[:position], "-fcolor-diagnostics", *words[position:]]
