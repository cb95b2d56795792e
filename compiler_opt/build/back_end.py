"""Splits a cc1 command in two: up to optimized bitcode, and from there to machine code."""

from pathlib import Path

from compiler_opt.clang import channel, passes
from compiler_opt.corpus.corpus import INDEX_FLAG
from compiler_opt.policy.choices import Choices
from compiler_opt.policy.policy import Rule
from compiler_opt.process.cancellation import CancellationManager, Command

EMIT_OBJECT = "-emit-obj"
# The back end's part in the time of a compile, roughly.
SHARE = 0.5
# The order of a value's uses decides ties in the back end, so the bitcode must keep it.
_EMIT_BITCODE = ("-emit-llvm-bc", "-emit-llvm-uselists")


def left_out(command: Command) -> list[str | Path]:
    """The command that writes optimized bitcode in place of the object."""
    position = command.index(EMIT_OBJECT)
    return [*command[:position], *_EMIT_BITCODE, *command[position + 1 :]]


def run(
    manager: CancellationManager,
    command: Command,
    bitcode: bytes,
    choices: Choices,
    listing: passes.Listing,
    timeout: float,
) -> bytes:
    """The object that `command` would give. `listing` is that of the compile which made `bitcode`.

    Skipping a pass of the back end shifts no numbers, so clang need not list them again.
    """
    choices = choices.replace(numbers=passes.in_back_end_alone(choices.numbers, listing))
    with manager.scratch_folder() as folder, channel.Channel(str(folder), False) as line:
        (folder / "module.bc").write_bytes(bitcode)
        words = [word for word in command if not str(word).startswith(INDEX_FLAG)]
        words[len(words) - words[::-1].index("ir")] = folder / "module.bc"  # After the last -x ir.
        words += ["-disable-llvm-passes", "-o", folder / "module.o"]
        words += channel.mllvm(choices.llvm_options(line.base, listed=False))
        with manager.start(words, timeout, pass_fds=line.clang_ends):
            line.serve(Rule().advisor, choices.allocation_advisor)
        return (folder / "module.o").read_bytes()
