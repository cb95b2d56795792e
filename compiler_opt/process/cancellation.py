"""Runs child processes so that they can be paused, timed out and cancelled, from any thread."""

import contextlib
import dataclasses
import math
import os
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from compiler_opt.errors import as_os_error
from compiler_opt.process.reaper import Reaper

Command = Sequence[str | Path]

_WATCH_SECONDS = 0.05
_RESERVED_BYTES = 4096


class Cancelled(Exception):
    """The manager was cancelled before the process finished."""


class ProcessFailed(Exception):
    """A process did not exit with status 0. The text is the cause, then the tool's message."""


class TimedOut(ProcessFailed):
    """A process ran past its timeout, not counting pauses."""


@dataclasses.dataclass
class _RunningProcess:
    process: subprocess.Popen[bytes]
    deadline: float
    timed_out: bool = False

    def signal_tree(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)


class CancellationManager:
    """Starts each child in a process group of its own, so that signals reach its whole tree.

    Use it as a context manager. Neither its children nor `scratch` outlive this process, however
    this process ends.
    """

    def __init__(self, timeout: float = math.inf) -> None:
        self.timeout = timeout
        self._reaper = Reaper()
        self.scratch = self._reaper.scratch
        # Reentrant, because signal handlers pause and cancel on the thread that they interrupt.
        self._lock = threading.RLock()
        self._children: dict[int, _RunningProcess] = {}
        self._cancelled = False
        self._paused_at: float | None = None
        self._paused_seconds = 0.0
        self._closed = threading.Event()
        # Called with True before Ctrl-Z stops this process, and with False after `fg`.
        self.on_job_control: list[Callable[[bool], None]] = []
        threading.Thread(target=self._enforce_timeouts, daemon=True).start()

    def __enter__(self) -> "CancellationManager":
        return self

    def __exit__(self, *_: object) -> None:
        self.cancel()
        self._closed.set()
        self._reaper.close()

    def clock(self) -> float:
        """Seconds on a clock that stands still during a pause."""
        with self._lock:
            now = time.monotonic() if self._paused_at is None else self._paused_at
            return now - self._paused_seconds

    def pause(self) -> None:
        """Stops all children, and any that start before `resume`."""
        with self._lock:
            if self._paused_at is None:
                self._paused_at = time.monotonic()
                self._signal_all(signal.SIGSTOP)

    def resume(self) -> None:
        with self._lock:
            if self._paused_at is not None:
                self._paused_seconds += time.monotonic() - self._paused_at
                self._paused_at = None
                self._signal_all(signal.SIGCONT)

    def cancel(self) -> None:
        """Kills all children, and refuses new ones."""
        with self._lock:
            self._cancelled = True
            self._signal_all(signal.SIGKILL)

    def follow_job_control(self) -> None:
        """Makes Ctrl-Z and `fg` reach the children, which the terminal cannot see."""

        def suspend(*_: object) -> None:
            self.pause()
            for tell in self.on_job_control:
                tell(True)
            os.kill(os.getpid(), signal.SIGSTOP)
            self.resume()
            for tell in self.on_job_control:
                tell(False)

        signal.signal(signal.SIGTSTP, suspend)

    @contextlib.contextmanager
    def scratch_folder(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(dir=self.scratch, ignore_cleanup_errors=True) as folder:
            yield Path(folder)

    @contextlib.contextmanager
    def start(
        self, command: Command, timeout: float | None = None, **popen: Any
    ) -> Iterator[subprocess.Popen[bytes]]:
        """Runs `command` for the length of the block, and waits for it at the end.

        Raises `Cancelled`, `TimedOut` or `ProcessFailed` unless it exits with status 0, and
        `OSError` if it failed on a full disk, which is no fault of its input.
        """
        timeout = self.timeout if timeout is None else timeout
        with tempfile.TemporaryFile(dir=self.scratch) as messages:
            # Without room of its own, the message that the disk is full would be lost.
            os.posix_fallocate(messages.fileno(), 0, _RESERVED_BYTES)
            options = {"stdin": subprocess.DEVNULL, "stdout": messages, "stderr": messages, **popen}
            options["env"] = {**self._reaper.environment, **popen.get("env", {})}
            child = self._spawn(command, timeout, options)
            with child.process as process:
                try:
                    yield process
                    process.wait()
                finally:
                    child.signal_tree(signal.SIGKILL)
                    with self._lock:
                        del self._children[process.pid]
            if process.returncode == 0:
                return
            if self._cancelled:
                raise Cancelled
            if child.timed_out:
                raise TimedOut(f"{Path(command[0]).name} was stopped after {timeout:g} s")
            messages.seek(0)
            text = _describe(command, process.returncode, messages.read(20_000).rstrip(b"\0"))
            if (full := as_os_error(text)).errno:
                raise full
            raise ProcessFailed(text)

    def run(self, command: Command, timeout: float | None = None, **popen: Any) -> bytes:
        """Runs `command` to its end and returns its standard output. Raises as `start` does."""
        with self.start(command, timeout, stdout=subprocess.PIPE, **popen) as process:
            return process.communicate()[0]

    def _spawn(self, command: Command, timeout: float, options: dict[str, Any]) -> _RunningProcess:
        with self._lock:
            if self._cancelled:
                raise Cancelled
            try:
                process = subprocess.Popen(command, start_new_session=True, **options)
            except OSError as error:
                subject = error.filename or command[0]
                raise ProcessFailed(f"cannot run {subject}: {error.strerror}") from error
            child = self._children[process.pid] = _RunningProcess(process, self.clock() + timeout)
            if self._paused_at is not None:
                child.signal_tree(signal.SIGSTOP)
            return child

    def _signal_all(self, number: int) -> None:
        for child in list(self._children.values()):
            child.signal_tree(number)

    def _enforce_timeouts(self) -> None:
        while not self._closed.wait(_WATCH_SECONDS):
            with self._lock:
                for child in self._children.values():
                    if self.clock() > child.deadline:
                        child.timed_out = True
                        child.signal_tree(signal.SIGKILL)


def _describe(command: Command, status: int, output: bytes) -> str:
    if status < 0:
        cause = f"was ended by signal {-status} ({signal.strsignal(-status)})"
    else:
        cause = f"exited with status {status}"
    return f"{Path(command[0]).name} {cause}\n{output.decode(errors='replace')}".strip()
