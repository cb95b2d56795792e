"""Plans, links and credits trials in other processes, when one cannot feed all the workers.

They stay on this machine, because a build's own link needs its files.
"""

import functools
import io
import os
import pickle
import threading
import uuid
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from typing import Any, TypeVar

from compiler_opt.build.build import Build
from compiler_opt.build.linker import Linker
from compiler_opt.clang.toolchain import Toolchain
from compiler_opt.process.cancellation import CancellationManager
from compiler_opt.process.pool import ProcessPool

T = TypeVar("T")

# Each starts once there are this many compiling workers for it, and can keep this many busy.
_WORKERS_TO_START, _WORKERS_FED = 16, 23
_BUILDS_IN_MEMORY = 4


class CreditWorkers:
    def __init__(self, linker: Linker, workers: Callable[[], int]) -> None:
        """`workers` tells how many compiles run at once, which changes on a cluster."""
        self._linker = linker
        self._workers = workers
        self.most = max(1, len(os.sched_getaffinity(0)) - 1)
        self._pool = ProcessPool(linker.manager.scratch, self.most)
        self._files: weakref.WeakKeyDictionary[Build, Path] = weakref.WeakKeyDictionary()
        self._lock = threading.Lock()

    @property
    def count(self) -> int:
        """How many are in use. With none, calls run in this process."""
        return min(self.most, self._workers() // _WORKERS_TO_START)

    @property
    def workers_fed(self) -> int:
        """How many of the compiling workers can be kept busy."""
        return min(self._workers(), _WORKERS_FED * self.most)

    def submit(self, function: Callable[..., T], *arguments: Any) -> Future[T]:
        """Calls `function`, which must not change its arguments. They may hold the `Linker`."""
        if not self.count:
            done: Future[T] = Future()
            done.set_result(function(*arguments))
            return done
        call = io.BytesIO()
        _Pickler(call, self._file_of).dump((function, arguments))
        return self._pool.submit(_call, self._linker.toolchain, call.getvalue())

    def close(self) -> None:
        self._pool.close()

    def _file_of(self, build: Build) -> Path:
        """A build is large and many calls need it, so it is pickled once, and read once."""
        with self._lock:
            if build not in self._files:
                path = self._files[build] = self._linker.manager.scratch / uuid.uuid4().hex
                weakref.finalize(build, path.unlink, missing_ok=True)
                with path.open("wb") as stream:
                    pickle.dump(build, stream, pickle.HIGHEST_PROTOCOL)
            return self._files[build]


class _Pickler(pickle.Pickler):
    """Leaves out what the other process has for itself: its linker, and the builds."""

    def __init__(self, stream: io.BytesIO, file_of: Callable[[Build], Path]) -> None:
        super().__init__(stream, pickle.HIGHEST_PROTOCOL)
        self._file_of = file_of

    def reducer_override(self, value: object) -> Any:
        if isinstance(value, Build):
            return _read_build, (self._file_of(value),)
        return (_own_linker, ()) if isinstance(value, Linker) else NotImplemented


_linker: Linker


def _call(manager: CancellationManager, toolchain: Toolchain, call: bytes) -> Any:
    global _linker
    _linker = Linker(manager, toolchain)
    function, arguments = pickle.loads(call)
    return function(*arguments)


def _own_linker() -> Linker:
    return _linker


@functools.lru_cache(_BUILDS_IN_MEMORY)
def _read_build(path: Path) -> Build:
    with path.open("rb") as stream:
        return pickle.load(stream)
