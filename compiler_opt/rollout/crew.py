"""Processes on this machine that run functions for their parent, and end with it.

Not threads: clang waits for every answer, and threads would make it wait for the GIL.
"""

import atexit
import concurrent.futures
import multiprocessing
import os
import signal
import threading
import uuid
from collections.abc import Callable
from concurrent.futures import Future
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, TypeVar

import threadpoolctl

from compiler_opt.clang.toolchain import Toolchain
from compiler_opt.process.cancellation import CancellationManager
from compiler_opt.process.memory import return_freed_memory
from compiler_opt.rollout.runner import CompilationRunner, Debugging

T = TypeVar("T")

_WATCH_SECONDS = 0.1

_runner: CompilationRunner


def make_room_for_clang() -> None:
    # The arrays here are small: BLAS threads would only spin on cores that clang needs.
    threadpoolctl.threadpool_limits(1)
    return_freed_memory()


def _start_member(
    toolchain: Toolchain,
    timeout: float,
    debugging: Debugging | None,
    pause_file: Path,
    lifeline: Connection,
) -> None:
    global _runner
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    make_room_for_clang()
    os.environ["TMPDIR"] = str(pause_file.parent)
    manager = CancellationManager(timeout)
    manager.follow_job_control()
    _runner = CompilationRunner(manager, toolchain, debugging)
    atexit.register(manager.__exit__)

    def follow_parent() -> None:
        paused = False
        while not lifeline.poll(_WATCH_SECONDS):
            if paused != pause_file.exists():
                paused = not paused
                (manager.pause if paused else manager.resume)()
        manager.cancel()
        # Leaving sooner could cut a result short, and the parent would wait for the rest for ever.
        if parent := multiprocessing.parent_process():
            parent.join()
        manager.__exit__()
        os._exit(0)

    threading.Thread(target=follow_parent, daemon=True).start()


def _call(function: Callable[..., T], *arguments: Any) -> T:
    return function(_runner, *arguments)


class Crew:
    """Starts up to `size` processes, as they are needed."""

    def __init__(
        self,
        scratch: Path,
        toolchain: Toolchain,
        size: int,
        timeout: float,
        debugging: Debugging | None = None,
    ) -> None:
        context = multiprocessing.get_context("spawn")
        self._pause_file = scratch / f"paused-{uuid.uuid4().hex}"
        self._far_end, self._lifeline = context.Pipe(duplex=False)
        setup = (toolchain, timeout, debugging, self._pause_file, self._far_end)
        self._executor = concurrent.futures.ProcessPoolExecutor(size, context, _start_member, setup)

    def submit(self, function: Callable[..., T], *arguments: Any) -> Future[T]:
        """Calls `function` with the process's `CompilationRunner`, then `arguments`."""
        # Submitting may start a process, which must not see Ctrl-C before it can ignore it.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            return self._executor.submit(_call, function, *arguments)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def set_paused(self, paused: bool) -> None:
        """For a crew that no terminal's Ctrl-Z reaches."""
        if paused:
            self._pause_file.touch()
        else:
            self._pause_file.unlink(missing_ok=True)

    def close(self) -> None:
        # This ends the compiles. Whoever waits for one gets an exception.
        self._lifeline.close()
        self._executor.shutdown(cancel_futures=True)
        self._far_end.close()
