"""Progress and messages on standard error."""

import functools
import math
import os
import sys
import textwrap
import threading
from typing import TextIO

import rich.console
import rich.progress

from compiler_opt.build.runner import Compiled
from compiler_opt.build.time_plan import Budget

_FAILURES_IN_FULL = 10
_FAILURES_NAMED = 200


@functools.cache
def _stream() -> TextIO:
    """A descriptor of our own: while TensorFlow loads or exports, standard error is shut off."""
    return os.fdopen(os.dup(2), "w", errors="backslashreplace")


class _Status(rich.progress.ProgressColumn):
    """Moves the bar with the clock, when there is a time budget."""

    def __init__(self, budget: Budget) -> None:
        super().__init__()
        self._budget = budget

    def render(self, task: rich.progress.Task) -> str:
        seconds = task.time_remaining
        if math.isfinite(self._budget.seconds):
            task.total, task.completed = self._budget.seconds, self._budget.elapsed()
            seconds = max(0, self._budget.remaining())
        left = "" if seconds is None else "{}:{:02} left".format(*divmod(round(seconds), 60))
        return f"{task.fields['gain']}{left}"


class Terminal:
    """A bar on a terminal; in a log, a line per stage and per gain. A context manager."""

    def __init__(self, command: str) -> None:
        self.command = command
        self._console = rich.console.Console(file=_stream())
        self._budget = Budget()
        self._status = _Status(self._budget)
        self._bar = rich.progress.Progress(
            "{task.description}",
            rich.progress.BarColumn(),
            self._status,
            console=self._console,
            transient=True,
            refresh_per_second=2,
            redirect_stdout=sys.stdout.isatty(),
            redirect_stderr=False,
            disable=not self._console.is_terminal,
        )
        self._task = self._bar.add_task("Starting", total=None, gain="")
        self._failed: set[str] = set()
        self._lock = threading.Lock()
        # The time and the gain of each new best.
        self.history: list[tuple[float, float]] = []

    def __enter__(self) -> "Terminal":
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def count_down(self, budget: Budget) -> None:
        self._budget = self._status._budget = budget

    def stage(self, name: str) -> None:
        self._bar.reset(self._task, description=name)
        self._log(name)

    def advance(self, done: int, total: int) -> None:
        self._bar.update(self._task, completed=done, total=total)

    def gain(self, fraction: float) -> None:
        self.history.append((self._budget.elapsed(), fraction))
        self._bar.update(self._task, gain=f"{fraction:.2%} smaller  ")
        self._log(f"  best so far: {fraction:.2%} smaller")

    def failure(self, compiled: Compiled) -> None:
        """Each module is reported once, and the later ones ever more briefly."""
        with self._lock:
            if compiled.module.name in self._failed or len(self._failed) > _FAILURES_NAMED:
                return
            self._failed.add(compiled.module.name)
            count = len(self._failed)
        if count > _FAILURES_NAMED:
            self.warn(f"more than {_FAILURES_NAMED} modules have failed. The rest are not named.")
            return
        lines = compiled.problem.splitlines()[: None if count <= _FAILURES_IN_FULL else 2]
        details = textwrap.indent("\n".join(lines), "  ")
        self.warn(f"{compiled.module.name} {compiled.outcome.value}:\n{details}")

    def warn(self, message: str) -> None:
        self.say(f"warning: {message}")

    def say(self, message: str) -> None:
        # `out` applies no markup and no wrapping, so paths and commands stay as they are.
        self._console.out(message, highlight=False)

    def _log(self, message: str) -> None:
        if self._bar.disable:
            self.say(f"[{self._budget.elapsed():4.0f} s] {message}")
