"""Processes on this machine that run functions for their parent, and end with it.

Not threads: clang waits for every answer, and threads would make it wait for the GIL. Not loky or
`ProcessPoolExecutor`: one killed process fails all their jobs, or hangs them if it was halfway
through a message on the pipe that they share. Here each has its own, which its death closes.
"""

import concurrent.futures
import contextlib
import math
import os
import pickle
import signal
import subprocess
import sys
import threading
import traceback
import uuid
from collections.abc import Callable
from concurrent.futures import Future
from multiprocessing.connection import Connection, Pipe, wait
from pathlib import Path
from typing import Any, TypeVar

from compiler_opt.errors import UserError
from compiler_opt.process.cancellation import CancellationManager, Cancelled
from compiler_opt.process.memory import make_room_for_clang

T = TypeVar("T")

_WATCH_SECONDS = 0.1
# A job that was on this many killed processes is taken for the cause.
_ATTEMPTS = 3
# A worker imports only what its jobs need. `multiprocessing` would load the whole command in each.
_WORKER_SCRIPT = (
    f"import sys; sys.path[:] = sys.argv[2:]; from {__name__} import _serve; "
    "_serve(int(sys.argv[1]))"
)
# NumPy reads these when a job first imports it.
_ONE_BLAS_THREAD = {"OPENBLAS_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}


class ProcessPool:
    """Starts up to `size` processes, as they are needed. A thread here waits for each.

    A process that is killed is replaced, and its job runs again. Its `CancellationManager`, which
    has the given `timeout`, ends the children and removes the scratch folder that it leaves.
    """

    def __init__(self, scratch: Path, size: int, timeout: float = math.inf) -> None:
        self._scratch = scratch
        self._timeout = timeout
        self._pause_file = scratch / f"paused-{uuid.uuid4().hex}"
        # Nothing is sent through this pipe. The workers stop when it closes, as it does if we die.
        self._stop_reader, self._stop_writer = Pipe(duplex=False)
        # A process may start while ours is shut off, as it is when TensorFlow loads.
        self._stderr = os.fdopen(os.dup(2), "wb", buffering=0)
        self._workers: dict[threading.Thread, tuple[subprocess.Popen[bytes], Connection]] = {}
        self._lock = threading.Lock()
        # Workers inherit their thread's signal mask, so Ctrl-C is left to this process.
        self._threads = concurrent.futures.ThreadPoolExecutor(
            size, "pool", signal.pthread_sigmask, (signal.SIG_BLOCK, [signal.SIGINT])
        )

    def submit(
        self,
        function: Callable[..., T],
        *arguments: Any,
        if_fatal: Callable[[str], T] | None = None,
    ) -> Future[T]:
        """Calls `function`, which a worker imports by name, with its manager and `arguments`.

        A job that keeps killing its process raises `UserError`. With `if_fatal`, its result is
        instead what that function makes of the message.
        """
        return self._threads.submit(self._call, function, arguments, if_fatal)

    def set_paused(self, paused: bool) -> None:
        """For a pool that no terminal's Ctrl-Z reaches."""
        if paused:
            self._pause_file.touch()
        else:
            self._pause_file.unlink(missing_ok=True)

    def close(self) -> None:
        """Ends the children of running jobs, which then raise `Cancelled`."""
        with self._lock:
            self._stop_writer.close()
        self._threads.shutdown(cancel_futures=True)
        for process, connection in self._workers.values():
            connection.close()
            process.wait()
        self._stop_reader.close()
        self._stderr.close()

    def _call(
        self,
        function: Callable[..., T],
        arguments: tuple[Any, ...],
        if_fatal: Callable[[str], T] | None,
    ) -> T:
        call = pickle.dumps((function, arguments))
        for attempt in range(1, _ATTEMPTS + 1):
            started = False
            try:
                connection = self._connection()
                started = True
                connection.send_bytes(call)
                result, error, remote_traceback = connection.recv()
            except (EOFError, OSError):
                if threading.current_thread() not in self._workers:
                    raise  # No process could be made, as when descriptors run out.
                cause = self._remove_worker()
                if attempt < _ATTEMPTS:
                    warning = f"warning: a worker process {cause}. Its job runs again.\n"
                    self._stderr.write(warning.encode())
                continue
            self._require_open()
            if error:
                raise error from RuntimeError(f"in a worker process:\n{remote_traceback}")
            return result
        when = "ran this job" if started else "started"
        problem = (
            f"{_ATTEMPTS} worker processes in a row ended while they {when}. The last one {cause}."
            "\n  If memory ran out, repeat the command with fewer workers."
        )
        if started and if_fatal:
            return if_fatal(problem)
        raise UserError(problem)

    def _connection(self) -> Connection:
        """Starts this thread's worker if it has none, and waits until that is ready."""
        thread = threading.current_thread()
        with self._lock:
            self._require_open()
            if thread in self._workers:
                return self._workers[thread][1]
            ours, theirs = Pipe()
            with theirs:
                process = subprocess.Popen(
                    [sys.executable, "-c", _WORKER_SCRIPT, str(theirs.fileno()), *sys.path],
                    stdin=subprocess.DEVNULL,
                    stderr=self._stderr,
                    pass_fds=(theirs.fileno(), self._stop_reader.fileno()),
                    env={**os.environ, **_ONE_BLAS_THREAD, "TMPDIR": str(self._scratch)},
                )
            self._workers[thread] = process, ours
        ours.send((self._stop_reader.fileno(), self._pause_file, self._timeout))
        ours.recv()
        return ours

    def _remove_worker(self) -> str:
        """Waits for this thread's worker, whose connection has closed, and says how it ended."""
        process, connection = self._workers.pop(threading.current_thread())
        connection.close()
        status = process.wait()
        self._require_open()
        return f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"

    def _require_open(self) -> None:
        if self._stop_writer.closed:
            raise Cancelled


def _serve(descriptor: int) -> None:
    """The whole life of a worker process."""
    make_room_for_clang()
    with contextlib.suppress(EOFError, OSError), Connection(descriptor) as parent:
        stop_descriptor, pause_file, timeout = parent.recv()
        stop = Connection(stop_descriptor)
        with CancellationManager(timeout) as manager:
            manager.follow_job_control()
            threading.Thread(target=_obey, args=(manager, stop, pause_file), daemon=True).start()
            parent.send(None)  # From here on, a death may be a job's doing.
            while stop not in wait([parent, stop]):
                parent.send(_run_job(manager, parent.recv_bytes()))


def _obey(manager: CancellationManager, stop: Connection, pause_file: Path) -> None:
    """Pauses, resumes and cancels the manager's children when the parent asks for it."""
    paused = False
    while not stop.poll(_WATCH_SECONDS):
        if paused != pause_file.exists():
            paused = not paused
            (manager.pause if paused else manager.resume)()
    manager.cancel()


def _run_job(manager: CancellationManager, call: bytes) -> tuple[Any, Exception | None, str]:
    """The result, or else the exception and its traceback."""
    try:
        function, arguments = pickle.loads(call)
        return function(manager, *arguments), None, ""
    except Exception as error:
        return None, error, traceback.format_exc()
