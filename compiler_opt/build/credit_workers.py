"""Takes planning, links and credit off the GIL of a command that has many workers to feed.

They stay on this machine, because a build's own link needs its files.
"""

import concurrent.futures
import functools
import os
import pickle
import uuid
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any, Generic, TypeVar

from compiler_opt.build.linker import Linker
from compiler_opt.clang.toolchain import Toolchain
from compiler_opt.process.cancellation import CancellationManager
from compiler_opt.process.pool import ProcessPool

T = TypeVar("T")

# Below this many workers, the command's own process keeps up with ease.
_WORKERS_PER_ANALYST = 16
# Planning, linking and crediting a trial takes about this much less than compiling it.
_MOST_WORKERS_PER_ANALYST = 23
_FILES_IN_MEMORY = 4


class Packed(Generic[T]):
    """A value that passes through processes as bytes, until one asks for it."""

    def __init__(self, value: T) -> None:
        self._content = pickle.dumps(value)

    def unpack(self) -> T:
        return pickle.loads(self._content)


class Filed(Generic[T]):
    """A large value that is pickled once, and that each analyst reads once."""

    def __init__(self, value: T, folder: Path) -> None:
        self.value = value
        self._path = folder / uuid.uuid4().hex

    def __reduce__(self) -> tuple[Any, ...]:
        if not self._path.exists():
            weakref.finalize(self, self._path.unlink, missing_ok=True)
            with self._path.open("wb") as stream:
                pickle.dump(self.value, stream, pickle.HIGHEST_PROTOCOL)
        return _read, (self._path,)


@functools.lru_cache(_FILES_IN_MEMORY)
def _read(path: Path) -> Filed[Any]:
    with path.open("rb") as stream:
        return Filed(pickle.load(stream), path.parent)


def _with_linker(
    manager: CancellationManager, toolchain: Toolchain, function: Callable[..., T], *arguments: Any
) -> T:
    return function(Linker(manager, toolchain), *arguments)


class CreditWorkers:
    def __init__(self, scratch: Path, toolchain: Toolchain) -> None:
        # Whether to use one however few the workers are.
        self.always = False
        self._most = max(1, len(os.sched_getaffinity(0)) - 1)
        self._crew = ProcessPool(scratch, self._most)
        self._toolchain = toolchain
        self._couriers = concurrent.futures.ThreadPoolExecutor(2 * self._most)

    def can_feed(self, workers: int) -> int:
        return min(workers, _MOST_WORKERS_PER_ANALYST * self._most)

    def needed_for(self, workers: int) -> int:
        return min(self._most, max(self.always, workers // _WORKERS_PER_ANALYST))

    def submit(self, function: Callable[..., T], *arguments: Any) -> concurrent.futures.Future[T]:
        """Calls `function` with a `Linker`, then `arguments`."""
        return self._crew.submit(_with_linker, self._toolchain, function, *arguments)

    def submit_when_ready(
        self, function: Callable[..., T], await_arguments: Callable[[], tuple[Any, ...]]
    ) -> concurrent.futures.Future[T]:
        """Like `submit`, for arguments that are still being compiled."""
        return self._couriers.submit(lambda: self.submit(function, *await_arguments()).result())

    def close(self) -> None:
        self._couriers.shutdown(wait=False, cancel_futures=True)
        self._crew.close()
