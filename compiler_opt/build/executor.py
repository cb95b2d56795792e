"""Runs compiles on all cores. `cluster` has the same for other machines."""

import collections
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from typing import TypeVar

import numpy as np

from compiler_opt.build.progress import Progress
from compiler_opt.build.runner import (
    CompilationRunner,
    Compiled,
    Debugging,
    Decisions,
    Job,
    Outcome,
)
from compiler_opt.build.time_plan import estimated_seconds
from compiler_opt.clang.toolchain import Toolchain
from compiler_opt.corpus.corpus import Module
from compiler_opt.process.cancellation import CancellationManager
from compiler_opt.process.memory import make_room_for_clang
from compiler_opt.process.pool import ProcessPool

P = TypeVar("P", bound="Executor")

_JOBS_PER_WORKER = 64


class Executor:
    """Compiles in worker processes. A context manager."""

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
        # How many compiles run at once. On a cluster this changes, but never to zero.
        self.workers = workers
        # Compiles that have ended.
        self.finished = 0
        self._latest_seconds: dict[str, float] = {}
        make_room_for_clang()
        self._debugging = debugging or Debugging()
        self._pool = ProcessPool(manager.scratch, workers, timeout)

    def __enter__(self: P) -> P:
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.close()

    def submit(self, jobs: Sequence[Job]) -> list[Future[Compiled]]:
        """The futures are in the order of `jobs`. Calls are served in turn, each longest first."""
        order = sorted(range(len(jobs)), key=lambda i: -self.expected_seconds(jobs[i].module))
        futures = dict(zip(order, self._start([jobs[index] for index in order]), strict=True))
        for future in futures.values():
            future.add_done_callback(self._note)
        return [futures[index] for index in range(len(jobs))]

    def expected_seconds(self, module: Module) -> float:
        return self._latest_seconds.get(module.name, estimated_seconds([module]))

    def _start(self, jobs: Sequence[Job]) -> list[Future[Compiled]]:
        return [submit_compile(self._pool, self.toolchain, job, self._debugging) for job in jobs]

    def _note(self, future: Future[Compiled]) -> None:
        self.finished += 1
        if not future.cancelled() and not future.exception():
            self._latest_seconds[future.result().module.name] = future.result().seconds

    def results(self, jobs: Sequence[Job], progress: Progress) -> Iterator[Compiled]:
        """Runs the jobs and yields in their order, holding only a few results at a time."""
        batch = _JOBS_PER_WORKER * self.workers
        waiting: collections.deque[Future[Compiled]] = collections.deque()
        submitted = 0
        for done in range(len(jobs)):
            if len(waiting) < batch // 2:
                waiting += self.submit(jobs[submitted : submitted + batch])
                submitted += batch
            yield waiting.popleft().result()
            progress.advance(done + 1, len(jobs))


def submit_compile(
    pool: ProcessPool, toolchain: Toolchain, job: Job, debugging: Debugging | None = None
) -> Future[Compiled]:
    """A compile that keeps killing its worker process is that module's failure."""

    def failure(problem: str) -> Compiled:
        nothing = Decisions(np.zeros((0, len(toolchain.features)), np.int32))
        return Compiled(job.module, Outcome.FAILED, nothing, problem=problem)

    return pool.submit(_compile, toolchain, debugging, job, if_fatal=failure)


def _compile(
    manager: CancellationManager, toolchain: Toolchain, debugging: Debugging | None, job: Job
) -> Compiled:
    return CompilationRunner(manager, toolchain, debugging).compile(job)
