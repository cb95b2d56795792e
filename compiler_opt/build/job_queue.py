"""The compiles that wait for a worker of the cluster. Only the event loop's thread touches it."""

import asyncio
import collections
import concurrent.futures
import contextlib
import dataclasses
from collections.abc import Sequence

from compiler_opt.build.job_batch import PackedJob
from compiler_opt.build.runner import Compiled
from compiler_opt.corpus.corpus import Module
from compiler_opt.errors import UserError

# A task costs Dask milliseconds, so short compiles share one while there is plenty of work.
_BATCH_SECONDS = 2.0
_BATCH_JOBS = 32
# A module that was on this many lost workers is taken for the cause.
_MAX_LOSSES = 5


@dataclasses.dataclass
class QueuedJob:
    module: Module
    packed: PackedJob
    expected_seconds: float
    future: concurrent.futures.Future[Compiled] = dataclasses.field(
        default_factory=concurrent.futures.Future
    )
    losses: int = 0

    def finish(self, result: Compiled | Exception) -> None:
        # Its owner may have cancelled it.
        with contextlib.suppress(concurrent.futures.InvalidStateError):
            if isinstance(result, Exception):
                self.future.set_exception(result)
            else:
                self.future.set_result(result)


class JobQueue:
    def __init__(self) -> None:
        self._jobs: collections.deque[QueuedJob] = collections.deque()
        self._seconds = 0.0
        self._has_jobs = asyncio.Event()
        self._failure: Exception | None = None

    def __len__(self) -> int:
        return len(self._jobs)

    def add(self, jobs: Sequence[QueuedJob], first: bool = False) -> None:
        if self._failure:
            for job in jobs:
                job.finish(self._failure)
            return
        if first:
            self._jobs.extendleft(reversed(jobs))
        else:
            self._jobs.extend(jobs)
        self._seconds += sum(job.expected_seconds for job in jobs)
        self._has_jobs.set()

    async def wait_for_jobs(self) -> None:
        while not self._jobs:
            self._has_jobs.clear()
            await self._has_jobs.wait()

    def take(self, threads: int) -> list[QueuedJob]:
        """The next batch. Batches shrink as the work runs out, so that all `threads` get some."""
        room = min(_BATCH_SECONDS, self._seconds / (4 * threads))
        batch = [self._jobs.popleft()]
        room -= batch[0].expected_seconds
        while self._jobs and len(batch) < _BATCH_JOBS and not batch[0].losses:
            if (room := room - self._jobs[0].expected_seconds) < 0:
                break
            batch.append(self._jobs.popleft())
        self._seconds -= sum(job.expected_seconds for job in batch)
        # A job that was put back is running already. The others may have been cancelled.
        return [job for job in batch if job.losses or job.future.set_running_or_notify_cancel()]

    def put_back(self, batch: Sequence[QueuedJob], worker: str) -> None:
        """Repeats the jobs that `worker` lost, before all others and each by itself."""
        for job in batch:
            job.losses += 1
            if job.losses == _MAX_LOSSES:
                problem = UserError(
                    f"{_MAX_LOSSES} workers failed or were lost while they had "
                    f"{job.module.name}, the last being {worker}.\n"
                    "  See its log. If memory ran out, start workers with fewer --nthreads."
                )
                job.finish(self._failure or problem)
        self.add([job for job in batch if job.losses < _MAX_LOSSES], first=True)

    def fail(self, failure: Exception) -> None:
        """Ends the jobs that wait, and all that come later, with `failure`."""
        self._failure = failure
        while self._jobs:
            self._jobs.popleft().finish(failure)
