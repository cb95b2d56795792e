"""Whom a long job tells how it is going."""

from typing import Protocol

from compiler_opt.build.runner import Compiled


class Progress(Protocol):
    def stage(self, name: str) -> None: ...

    def advance(self, done: int, total: int) -> None: ...

    def gain(self, fraction: float) -> None:
        """A new best, as the share of linked size that it saves."""

    def failure(self, compiled: Compiled) -> None: ...

    def say(self, message: str) -> None: ...
