"""Processes on this machine that run functions for their parent, and end with it.

Not threads: clang waits for every answer, and threads would make it wait for the GIL. And not
`ProcessPoolExecutor`: its processes share their pipes, so one that is killed halfway through a
message leaves it waiting for ever. Here each has its own, which its death closes.
"""

import concurrent.futures
import contextlib
import multiprocessing
import os
import pickle
import signal
import threading
import uuid
from collections.abc import Callable
from concurrent.futures import Future
from multiprocessing import resource_tracker
from multiprocessing.connection import Connection, wait
from multiprocessing.pool import ExceptionWithTraceback  # type: ignore[attr-defined]
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any, TypeVar

import threadpoolctl

from compiler_opt.clang.toolchain import Toolchain
from compiler_opt.process.cancellation import CancellationManager, Cancelled
from compiler_opt.process.memory import return_freed_memory
from compiler_opt.rollout.runner import CompilationRunner, Debugging

T = TypeVar("T")

_WATCH_SECONDS = 0.1


def make_room_for_clang() -> None:
    # The arrays here are small: BLAS threads would only spin on cores that clang needs.
    threadpoolctl.threadpool_limits(1)
    return_freed_memory()


def _serve(
    line: Connection,
    toolchain: Toolchain,
    timeout: float,
    debugging: Debugging | None,
    pause_file: Path,
    lifeline: Connection,
    stderr: Connection,
) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.dup2(stderr.fileno(), 2)
    make_room_for_clang()
    os.environ["TMPDIR"] = str(pause_file.parent)

    def follow_parent() -> None:
        paused = False
        while not lifeline.poll(_WATCH_SECONDS):
            if paused != pause_file.exists():
                paused = not paused
                (manager.pause if paused else manager.resume)()
        manager.cancel()

    with CancellationManager(timeout) as manager, contextlib.suppress(EOFError, OSError):
        manager.follow_job_control()
        threading.Thread(target=follow_parent, daemon=True).start()
        runner = CompilationRunner(manager, toolchain, debugging)
        while lifeline not in wait([line, lifeline]):
            line.send(_outcome(runner, line.recv_bytes()))


def _outcome(runner: CompilationRunner, call: bytes) -> tuple[Any, Any]:
    """The result, and the exception."""
    try:
        function, arguments = pickle.loads(call)
        return function(runner, *arguments), None
    except Exception as error:
        return None, ExceptionWithTraceback(error, error.__traceback__)


class Crew:
    """Starts up to `size` processes, as they are needed. A thread here waits for each.

    Once one of them is killed, all unfinished work raises `BrokenExecutor`.
    """

    def __init__(
        self,
        scratch: Path,
        toolchain: Toolchain,
        size: int,
        timeout: float,
        debugging: Debugging | None = None,
    ) -> None:
        self._pause_file = scratch / f"paused-{uuid.uuid4().hex}"
        self._far_end, self._lifeline = multiprocessing.Pipe(duplex=False)
        # A process may start while ours is shut off, as it is when TensorFlow loads.
        self._stderr = Connection(os.dup(2), readable=False)
        self._setup = (toolchain, timeout, debugging, self._pause_file, self._far_end, self._stderr)
        self._members: dict[threading.Thread, tuple[BaseProcess, Connection]] = {}
        self._lock = threading.Lock()
        self._ending: Callable[[], Exception] | None = None
        # A new process must not see Ctrl-C before it can ignore it. Starting the tracker along
        # with it would unblock the signal again.
        resource_tracker.ensure_running()
        block = (signal.SIG_BLOCK, [signal.SIGINT])
        self._threads = concurrent.futures.ThreadPoolExecutor(
            size, "crew", signal.pthread_sigmask, block
        )

    def submit(self, function: Callable[..., T], *arguments: Any) -> Future[T]:
        """Calls `function` with the process's `CompilationRunner`, then `arguments`."""
        return self._threads.submit(self._call, function, arguments)

    def set_paused(self, paused: bool) -> None:
        """For a crew that no terminal's Ctrl-Z reaches."""
        if paused:
            self._pause_file.touch()
        else:
            self._pause_file.unlink(missing_ok=True)

    def close(self) -> None:
        self._end(Cancelled)
        self._threads.shutdown(cancel_futures=True)
        for process, line in self._members.values():
            line.close()
            process.join()
        self._far_end.close()
        self._stderr.close()

    def _call(self, function: Callable[..., T], arguments: tuple[Any, ...]) -> T:
        # One thread at a time, since pickling a `Filed` value writes its file.
        with self._lock:
            if self._ending:
                raise self._ending()
            line, call = self._own_line(), pickle.dumps((function, arguments))
        try:
            line.send_bytes(call)
            result, error = line.recv()
        except (EOFError, OSError):
            self._end(lambda: concurrent.futures.BrokenExecutor("a worker process was killed"))
        if self._ending:
            raise self._ending()
        if error:
            raise error
        return result

    def _own_line(self) -> Connection:
        if (thread := threading.current_thread()) not in self._members:
            ours, theirs = multiprocessing.Pipe()
            with theirs:
                context = multiprocessing.get_context("spawn")
                process = context.Process(target=_serve, args=(theirs, *self._setup))
                process.start()
            self._members[thread] = process, ours
        return self._members[thread][1]

    def _end(self, cause: Callable[[], Exception]) -> None:
        """Ends the compiles. Whoever waits for one gets `cause`."""
        with self._lock:
            self._ending = self._ending or cause
            self._lifeline.close()
