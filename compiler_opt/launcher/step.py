"""What the compiling and the linking part of a command have in common."""

from compiler_opt.clang import channel, ir_dump


class Retry(Exception):
    """A step has learned something that changes its flags. The command starts over."""


class Step:
    """A part of the user's command in which a policy decides.

    Attributes:
        active: whether it still wants to. If no step does, the command runs as it is.
        digest: stands for all that its answers depend on, so that caches tell policies apart.
        with_default: whether LLVM is to tell the heuristic's answer with each question.
        llvm_options: those that it needs beside the channel's and the dump's.
    """

    active: bool
    digest: bytes
    with_default: bool
    llvm_options: list[str]

    def flags(self, channel_base: str, dump_folder: str) -> list[str]:
        """What to add to the command. These are for cc1 or lld; a driver needs them wrapped."""
        options = channel.options(channel_base, self.with_default) + ir_dump.options(dump_folder)
        return channel.mllvm(options + self.llvm_options)

    def advisor(self, dumped: list[ir_dump.ModuleInfo], names: list[str]) -> channel.Advisor:
        """Answers for the module that LLVM now asks about. May raise `Retry`."""
        raise NotImplementedError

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
