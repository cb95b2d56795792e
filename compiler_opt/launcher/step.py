"""What the compiling and the linking part of a command have in common."""

from compiler_opt.clang.channel import Advisor
from compiler_opt.clang.ir_dump import ModuleInfo


class Retry(Exception):
    """A step has learned something that changes its flags. The command starts over."""


class Step:
    """A part of the user's command in which a policy decides.

    Attributes:
        active: whether it still wants to. If no step does, the command runs as it is.
        digest: stands for all that its answers depend on, so that caches tell policies apart.
    """

    active: bool
    digest: bytes

    def flags(self, channel_base: str, dump_folder: str) -> list[str]:
        """What to add to the command."""
        raise NotImplementedError

    def advisor(self, dumped: list[ModuleInfo], names: list[str]) -> Advisor:
        """Answers for the module that LLVM now asks about. May raise `Retry`."""
        raise NotImplementedError

    def after_failure(self) -> bool:
        """Whether the step has changed its flags, so that another attempt may succeed."""
        return False

    def after_success(self, dumped: list[ModuleInfo]) -> None:
        """`dumped` are the modules about which LLVM did not ask. May raise `Retry`."""

    def clean_up(self) -> None:
        """Called after each attempt, however it ended, while the channel's folder is there."""

    def leave(self) -> Retry:
        self.active = False
        return Retry()
