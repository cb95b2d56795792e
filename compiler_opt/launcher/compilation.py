"""Runs one compiler command with a policy on the other end of clang's channel."""

import os
import sys

from compiler_opt.clang import channel
from compiler_opt.clang.driver_command import DriverCommand, implied_object
from compiler_opt.errors import UserError
from compiler_opt.launcher import caches, child, compiler
from compiler_opt.launcher.advice import Advice
from compiler_opt.policy import files, link_policy

# Clang reaches the channel's temporary folder through this descriptor. That keeps the command the
# same from run to run, for ccache and for objects that record it.
_FOLDER_DESCRIPTOR = 231


def run(folder: str, words: list[str], command: DriverCommand) -> int:
    """Returns the compiler's exit status, or minus the signal that ended it."""
    caches.refuse_remote(command.wrappers)
    _refuse_second_policy(command)
    advice = Advice(folder)
    if not advice.suits(command):
        print(
            f"compiler-opt-cc: warning: {folder} was tuned at {advice.level}, so this "
            f"-O{command.optimization} compile goes without it. Run shrink again.",
            file=sys.stderr,
            flush=True,
        )
        child.become(words)
    # A back end of distributed ThinLTO is a part of the link.
    if any(word.startswith("-fthinlto-index=") for word in command.arguments):
        if not (inner := link_policy.folder_of(folder) or ""):
            child.become(words)
        advice = advice if inner == folder else Advice(inner)
    sources = command.code_sources
    outputs = [_object_of(command, source) for source in sources]
    use_model = list(map(advice.uses_model, sources, outputs))
    with_default = not all(use_model)
    old_clang = with_default and compiler.default_overwrites_feature(command)
    mixed = with_default and any(use_model)
    if mixed and old_clang:
        raise UserError(
            f"the policy leaves {sources[use_model.index(False)]} to the heuristic but not "
            f"{sources[use_model.index(True)]}, and {command.compiler} cannot do both in one "
            "command.\n  Compile each source by itself, or use clang 21 or newer."
        )
    started = 0

    def make_advisor(names: list[str]) -> channel.Advisor:
        nonlocal started
        # Clang does not say which source it asks about, but takes them in order.
        started += 1
        choice = use_model[min(started, len(use_model)) - 1]
        return advice.advisor(channel.true_names(names, old_clang), choice)

    # With the digest in the command, a cache tells policies apart.
    name = files.digest(advice.digest, bytes(use_model)).hex()
    flags = channel.flags(f"/dev/fd/{_FOLDER_DESCRIPTOR}/{name}", with_default)
    flags += [] if any(use_model) else channel.late_stop(command.arguments)
    status = _converse(_with_flags(words, command, flags), name, make_advisor)
    if status >= 0 and not started:
        # Silence is normal at -O0, after a syntax error and on a cache hit, but only from clang.
        compiler.require_channel(command)
    if status and mixed and not command.links:
        # After a source that failed, the others may have had each other's answers.
        for output in filter(os.path.isfile, outputs):
            os.unlink(output)
    return status


def _object_of(command: DriverCommand, source: str) -> str:
    names_it = command.compiles_to_object or command.arguments[0] == "-cc1"
    return (names_it and command.named_output) or implied_object(source)


def _refuse_second_policy(command: DriverCommand) -> None:
    for word in (*command.wrappers, *command.arguments):
        if (word.endswith("compiler-opt-cc") and word in command.wrappers) or (
            word.startswith(("-", "@")) and "-enable-ml-inliner=" in word
        ):
            raise UserError(
                f"the command already has {word}, and inlining can follow only one policy.\n"
                "  Remove that, or this launcher, from the build."
            )


def _with_flags(words: list[str], command: DriverCommand, flags: list[str]) -> list[str]:
    if command.arguments[0] == "-cc1":
        return [*words, *flags]
    # The driver refuses a plain -mllvm beside -fembed-bitcode, and hands it to the assembler too.
    flags = [argument for flag in flags for argument in ("-Xclang", flag)]
    position = len(command.wrappers) + 1 if "--" in command.arguments else len(words)
    return [*words[:position], *flags, *words[position:]]


def _converse(words: list[str], name: str, make_advisor: channel.AdvisorFactory) -> int:
    folder = _temporary_folder()
    try:
        # The flags that it would make name the folder, so they go unused.
        with channel.Channel(folder, False, name) as line:
            descriptors = {end: end for end in line.clang_ends}
            descriptors[_FOLDER_DESCRIPTOR] = os.open(folder, os.O_RDONLY)
            clang = child.Child(words, descriptors, on_exit=line.stop_waiting)
            try:
                line.serve(make_advisor)
            except BaseException:
                clang.terminate()
                raise
            return clang.wait()
    finally:
        for link in os.listdir(folder):
            os.unlink(f"{folder}/{link}")
        os.rmdir(folder)


def _temporary_folder() -> str:
    parent = os.environ.get("TMPDIR") or "/tmp"
    folder = f"{parent}/compiler-opt-cc-{os.urandom(8).hex()}"
    try:
        os.mkdir(folder, 0o700)
    except OSError as error:
        raise UserError(
            f"cannot make a folder in {parent}: {error.strerror}. Set TMPDIR to a writable folder."
        ) from None
    return folder
