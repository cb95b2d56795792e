"""What the compiling and the linking part of a command have in common."""

import os

from compiler_opt.clang import channel, ir_dump, machine_code
from compiler_opt.launcher import messages
from compiler_opt.launcher.attempt import Attempt
from compiler_opt.policy import files
from compiler_opt.policy.choices import MAX_RUNS, NO_CHOICES, Choices

_UNKNOWN_OPTION = b"Unknown command line argument"


class Retry(Exception):
    """A step has learned something that changes its flags. The command starts over."""


class Step:
    """A part of the user's command in which a policy decides.

    Attributes:
        active: whether it still wants to. If no step does, the command runs as it is.
        digest: stands for all that its answers depend on, so that caches tell policies apart.
        with_default: whether LLVM is to tell the heuristic's answer with each question.
        llvm_options: those that it needs beside the channel's and the dump's.
        choices: the policy's, for the one module that this step generates code for.
        needs_own_commands: whether it has several modules with choices, which it cannot apply.
    """

    active: bool
    digest: bytes
    with_default: bool
    llvm_options: list[str]
    choices = NO_CHOICES
    needs_own_commands = False
    _runs = 0
    _ran_unskipped = False

    def flags(self, channel_base: str, dump_folder: str) -> list[str]:
        """What to add to the command. These are for cc1 or lld; a driver needs them wrapped."""
        options = channel.options(channel_base, self.with_default) + ir_dump.options(dump_folder)
        chosen = self.choices.llvm_options(channel_base, listed=not self.choices.code_digest)
        return channel.mllvm(options + self.llvm_options + chosen)

    def advisor(self, dumped: list[ir_dump.ModuleInfo], names: list[str]) -> channel.Advisor:
        """Answers for the module that LLVM now asks about. May raise `Retry`."""
        raise NotImplementedError

    def check_choices(self, result: Attempt, output: str | None, was_asked: bool) -> None:
        """Raises `Retry` if LLVM lacks one of them, or may have skipped the wrong passes."""
        if not self.choices:
            return
        listing = result.take_listing() if self.choices.skips else {}
        if result.status:
            corrected = self._choices_after_failure(result, was_asked)
        elif not self.choices.code_digest:
            corrected = self.choices.corrected(listing)
        elif _code_digest(output) == self.choices.code_digest:
            return
        else:
            corrected = self.choices.replace(code_digest="")
        if corrected is self.choices:
            return
        if not result.status and not self._runs:
            # The wrong passes were skipped, and that shifts the numbers in a way of its own.
            corrected = corrected.replace(numbers=())
        if not result.status and output and os.path.isfile(output):
            os.unlink(output)
        self._runs += 1
        if self._runs > MAX_RUNS and corrected.skips:
            messages.warn_once(
                "some edited code is compiled with all its passes. Run shrink again."
            )
            corrected = corrected.replace(skips={})
        self.choices = corrected
        if not result.interrupted:
            raise Retry

    def _choices_after_failure(self, result: Attempt, was_asked: bool) -> Choices:
        lines = result.printed.splitlines()
        unknown = [each.partition(b"Try:")[0] for each in lines if _UNKNOWN_OPTION in each]
        known = self.choices.without(os.fsdecode(b" ".join(unknown)))
        if not known.has_same_code(self.choices):
            return known
        if was_asked and self.choices.numbers and not self._ran_unskipped:
            # The wrong passes may have been skipped, and that may be why it failed.
            self._ran_unskipped = True
            return self.choices.replace(numbers=(), code_digest="")
        return self.choices

    def after_failure(self) -> bool:
        """Whether the step has changed its flags, so that another attempt may succeed."""
        return False

    def after_success(self, dump_folder: str) -> None:
        """The dumps that are left are of modules that LLVM did not ask about. May raise `Retry`."""

    def clean_up(self, dump_folder: str) -> None:
        """Called after each attempt, however it ended, while the channel's folder is there."""

    def leave(self) -> Retry:
        self.active = False
        return Retry()


def _code_digest(path: str | None) -> str:
    content = files.read(*os.path.split(path)) if path and os.path.isfile(path) else None
    return machine_code.digest(content) if content else ""
