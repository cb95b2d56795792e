"""What a long job needs from whoever runs it: a time budget, and someone to tell."""

import math
import time
from typing import Protocol

from compiler_opt.build.runner import Compiled


class Budget:
    """Wall time, counted from now or from an earlier reading of `time.monotonic`."""

    def __init__(
        self, seconds: float = math.inf, start: float | None = None, is_default: bool = False
    ) -> None:
        self.seconds = seconds
        # Whether the user named no time, so that a large build may get more.
        self.is_default = is_default
        self._start = time.monotonic() if start is None else start

    def elapsed(self) -> float:
        return time.monotonic() - self._start

    def remaining(self) -> float:
        return self.seconds - self.elapsed()


class Progress(Protocol):
    def stage(self, name: str) -> None: ...

    def advance(self, done: int, total: int) -> None: ...

    def gain(self, fraction: float) -> None:
        """A new best, as the share of linked size that it saves."""

    def failure(self, compiled: Compiled) -> None: ...

    def say(self, message: str) -> None: ...
