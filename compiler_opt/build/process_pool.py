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

import numpy as np
import threadpoolctl

from compiler_opt.build.runner import CompilationRunner, Compiled, Debugging, Decisions, Outcome
from compiler_opt.clang.toolchain import Toolchain
from compiler_opt.errors import UserError
from compiler_opt.process.cancellation import CancellationManager, Cancelled
from compiler_opt.process.memory import return_freed_memory

T = TypeVar("T")

_WATCH_SECONDS = 0.1
# A job that was on this many killed processes is taken for the cause.
_ATTEMPTS = 3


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
        line.send(None)  # From here on, a death may be a job's doing.
        while lifeline not in wait([line, lifeline]):
            line.send(_outcome(runner, line.recv_bytes()))


def _outcome(runner: CompilationRunner, call: bytes) -> tuple[Any, Any]:
    """The result, and the exception."""
    try:
        function, arguments = pickle.loads(call)
        return function(runner, *arguments), None
    except Exception as error:
        return None, ExceptionWithTraceback(error, error.__traceback__)


class ProcessPool:
    """Starts up to `size` processes, as they are needed. A thread here waits for each.

    A process that is killed is replaced, and its job runs again. Its `CancellationManager` ends
    the clang and removes the scratch folder that it leaves. A job that keeps killing its process
    raises `UserError`, or if it is a compile, gives that module's failure.
    """

    def __init__(
        self,
        scratch: Path,
        toolchain: Toolchain,
        size: int,
        timeout: float,
        debugging: Debugging | None = None,
    ) -> None:
        self._features = len(toolchain.features)
        self._pause_file = scratch / f"paused-{uuid.uuid4().hex}"
        self._far_end, self._lifeline = multiprocessing.Pipe(duplex=False)
        # A process may start while ours is shut off, as it is when TensorFlow loads.
        self._stderr = Connection(os.dup(2), readable=False)
        self._setup = (toolchain, timeout, debugging, self._pause_file, self._far_end, self._stderr)
        self._members: dict[threading.Thread, tuple[BaseProcess, Connection]] = {}
        self._lock = threading.Lock()
        self._closed = False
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
        with self._lock:
            self._closed = True
            self._lifeline.close()  # This ends the compiles.
        self._threads.shutdown(cancel_futures=True)
        for process, line in self._members.values():
            line.close()
            process.join()
        self._far_end.close()
        self._stderr.close()

    def _call(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        # One thread at a time, since pickling a `Filed` value writes its file.
        with self._lock:
            call = pickle.dumps((function, arguments))
        for attempt in range(1, _ATTEMPTS + 1):
            started = False
            try:
                line = self._own_line()
                started = True
                line.send_bytes(call)
                result, error = line.recv()
            except (EOFError, OSError):
                if threading.current_thread() not in self._members:
                    raise  # No process could be made, as when descriptors run out.
                cause = self._remove_own_process()
                if attempt < _ATTEMPTS:
                    warning = f"warning: a worker process {cause}. Its job runs again.\n"
                    os.write(self._stderr.fileno(), warning.encode())
                continue
            if self._closed:
                raise Cancelled
            if error:
                raise error
            return result
        when = "ran this job" if started else "started"
        problem = (
            f"{_ATTEMPTS} worker processes in a row ended while they {when}. The last one {cause}."
            "\n  If memory ran out, repeat the command with fewer workers."
        )
        if started and function is CompilationRunner.compile:
            nothing = Decisions(np.zeros((0, self._features), np.int32))
            return Compiled(arguments[0].module, Outcome.FAILED, nothing, problem=problem)
        raise UserError(problem)

    def _own_line(self) -> Connection:
        """Starts this thread's process if it has none, and waits until that is ready."""
        thread = threading.current_thread()
        with self._lock:
            if self._closed:
                raise Cancelled
            if thread in self._members:
                return self._members[thread][1]
            ours, theirs = multiprocessing.Pipe()
            with theirs:
                context = multiprocessing.get_context("spawn")
                process = context.Process(target=_serve, args=(theirs, *self._setup))
                process.start()
            self._members[thread] = process, ours
        ours.recv()
        return ours

    def _remove_own_process(self) -> str:
        """Waits for the process whose line has closed, and says how it ended."""
        process, line = self._members.pop(threading.current_thread())
        line.close()
        wait([process.sentinel])
        # Starting a process also collects those that ended, which would race for the status.
        with self._lock:
            process.join()
        if self._closed:
            raise Cancelled
        status = process.exitcode or 0
        return f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
