"""Runs compiles on all cores.

Each worker is a process: clang waits for every answer, and threads would make it wait for the GIL.
"""

import atexit
import collections
import concurrent.futures
import multiprocessing
import os
import signal
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from multiprocessing.connection import Connection

import threadpoolctl

from compiler_opt.clang import link, sizes
from compiler_opt.clang.toolchain import Toolchain
from compiler_opt.process.cancellation import CancellationManager
from compiler_opt.process.memory import return_freed_memory
from compiler_opt.rollout.runner import CompilationRunner, Compiled, Debugging, Job
from compiler_opt.rollout.watch import Observer

_JOBS_PER_WORKER = 64

_runner: CompilationRunner


def _make_room_for_clang() -> None:
    # The arrays here are small: BLAS threads would only spin on cores that clang needs.
    threadpoolctl.threadpool_limits(1)
    return_freed_memory()


def _start_worker(
    toolchain: Toolchain,
    timeout: float,
    debugging: Debugging | None,
    scratch: str,
    lifeline: Connection,
) -> None:
    global _runner
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    _make_room_for_clang()
    os.environ["TMPDIR"] = scratch
    manager = CancellationManager(timeout)
    manager.follow_job_control()
    _runner = CompilationRunner(manager, toolchain, debugging)
    atexit.register(manager.__exit__)

    def follow_parent() -> None:
        lifeline.poll(None)
        manager.cancel()
        # Leaving sooner could cut a result short, and the parent would wait for the rest for ever.
        if parent := multiprocessing.parent_process():
            parent.join()
        manager.__exit__()
        os._exit(0)

    threading.Thread(target=follow_parent, daemon=True).start()


def _compile(job: Job) -> Compiled:
    return _runner.compile(job)


class Pool:
    """Compiles in worker processes, and links on the calling thread. A context manager."""

    def __init__(
        self,
        manager: CancellationManager,
        toolchain: Toolchain,
        workers: int,
        timeout: float,
        debugging: Debugging | None = None,
    ) -> None:
        self.manager = manager
        self.toolchain = toolchain
        self.workers = workers
        # Compiles that have ended.
        self.finished = 0
        _make_room_for_clang()
        context = multiprocessing.get_context("spawn")
        self._far_end, self._lifeline = context.Pipe(duplex=False)
        self._executor = concurrent.futures.ProcessPoolExecutor(
            workers,
            context,
            _start_worker,
            (toolchain, timeout, debugging, str(manager.scratch), self._far_end),
        )

    def __enter__(self) -> "Pool":
        return self

    def __exit__(self, *_: object) -> None:
        # This ends the compiles. Whoever waits for one gets an exception.
        self._lifeline.close()
        self._executor.shutdown(cancel_futures=True)
        self._far_end.close()

    def submit(self, jobs: Sequence[Job]) -> list[Future[Compiled]]:
        """The futures are in the order of `jobs`; the largest modules start first."""
        order = sorted(range(len(jobs)), key=lambda index: -jobs[index].module.bitcode_bytes)
        # Submitting may start a worker, which must not see Ctrl-C before it can ignore it.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            futures = {index: self._executor.submit(_compile, jobs[index]) for index in order}
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        for future in futures.values():
            future.add_done_callback(self._count)
        return [futures[index] for index in range(len(jobs))]

    def _count(self, _: object) -> None:
        self.finished += 1

    def results(self, jobs: Sequence[Job], observer: Observer) -> Iterator[Compiled]:
        """Runs the jobs and yields in their order, holding only a few results at a time."""
        batch = _JOBS_PER_WORKER * self.workers
        waiting: collections.deque[Future[Compiled]] = collections.deque()
        submitted = 0
        for done in range(len(jobs)):
            if len(waiting) < batch // 2:
                waiting += self.submit(jobs[submitted : submitted + batch])
                submitted += batch
            yield waiting.popleft().result()
            observer.advance(done + 1, len(jobs))

    def link(
        self, compiles: Sequence[Compiled], recipes: Sequence[link.Recipe] = ()
    ) -> link.Linked:
        objects = {compiled.module.name: compiled.object for compiled in compiles}
        return link.link(self.manager, self.toolchain, objects, recipes)

    def object_sizes(self, compiles: Sequence[Compiled]) -> list[sizes.Size]:
        with self.manager.scratch_folder() as folder:
            paths = [folder / f"{number}.o" for number in range(len(compiles))]
            for path, compiled in zip(paths, compiles, strict=True):
                path.write_bytes(compiled.object)
            return sizes.measure(self.manager, self.toolchain, paths)
