"""Runs compiles on the workers of a Dask cluster.

Dask carries the tasks and the heartbeats. Three things stay here:
- The queue: Dask does not queue a task that only some workers may run, and we refuse unfit ones.
- Noticing a silent worker: Dask's `worker-ttl` is five minutes, and a setting of the scheduler.
- Retries: a batch holds only the files that its worker lacks, so another worker needs another.
"""

import asyncio
import concurrent.futures
import contextlib
import dataclasses
import logging
import pickle
import shlex
import threading
import uuid
import warnings
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import Future
from typing import Any, TypeVar

import dask
import distributed

from compiler_opt.build import dask_worker, job_batch
from compiler_opt.build.dask_versions import VersionCheck
from compiler_opt.build.executor import Executor
from compiler_opt.build.job_queue import JobQueue, QueuedJob
from compiler_opt.build.runner import Compiled, Debugging, Job
from compiler_opt.clang.toolchain import Toolchain
from compiler_opt.errors import UserError
from compiler_opt.process.cancellation import CancellationManager, Cancelled

T = TypeVar("T")

PATIENCE_SETTING = "distributed.comm.timeouts.connect"
_PATIENCE_VARIABLE = "DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT"
_POLL_SECONDS = 0.25
_WORKERS_POLLED_PER_SECOND = 100
_BRIEF_SECONDS = 3
# A worker that stays, but fails this often without a success between, is refused.
_MAX_FAULTS = 3


@dataclasses.dataclass
class _Worker:
    address: str
    label: str
    threads: int
    # The scheduler's time of the last heartbeat, and ours of when that last changed.
    heartbeat: float = 0
    heard: float = 0
    serving: asyncio.Task[None] | None = None
    admitted: bool = False
    faults: int = 0
    refusal: str | None = None


def _cause(error: BaseException) -> str:
    return str(error).partition("\n")[0] or type(error).__name__


class ClusterExecutor(Executor):
    """Waits for a worker when it is made. If the cluster is lost, futures raise `UserError`."""

    def __init__(
        self,
        manager: CancellationManager,
        toolchain: Toolchain,
        address: str,
        timeout: float,
        debugging: Debugging | None = None,
        say: Callable[[str], None] = print,
    ) -> None:
        if debugging and debugging.keep_in:
            raise UserError(
                "--explicit_temps_dir cannot keep the folders of compiles on other machines.\n"
                "  Leave out either it or --scheduler."
            )
        if not address:
            raise UserError("--scheduler is empty. Give an address, such as tcp://127.0.0.1:8786.")
        self._versions = VersionCheck(say)
        super().__init__(manager, toolchain, 1, timeout, debugging)
        self.bytes_sent = 0
        self._address = address
        self._say = say
        self._name = f"compiler-opt-{uuid.uuid4().hex}"
        self._setup = pickle.dumps(
            (toolchain, dask_worker.version_line(manager, toolchain.clang), timeout)
        )
        self._digest = dask_worker.code_digest()
        self._patience = dask.utils.parse_timedelta(dask.config.get(PATIENCE_SETTING))
        # Its logs and warnings are about faults and versions that are put into words here.
        for library in ("distributed", "tornado", "asyncio"):
            logging.getLogger(library).setLevel(logging.CRITICAL + 1)
        warnings.filterwarnings("ignore", module="distributed")

        # Only the loop's thread touches these.
        self._known: dict[str, _Worker] = {}
        self._queue = JobQueue()
        self._tasks = 0
        self._client: distributed.Client

        self._ready: Future[None] = Future()
        self._loop = asyncio.new_event_loop()
        self._main = self._loop.create_task(self._run())
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        try:
            if concurrent.futures.wait([self._ready], _BRIEF_SECONDS).not_done:
                say(f"Waiting for {address} and its workers.")
            self._ready.result()
        except BaseException:
            self.__exit__()
            raise
        manager.on_job_control.append(self._set_paused)

    def __exit__(self, *_: object) -> None:
        async def end() -> None:
            self._main.cancel()
            await asyncio.wait([self._main])

        with contextlib.suppress(ValueError):
            self.manager.on_job_control.remove(self._set_paused)
        self._briefly(end)
        super().__exit__()

    def _briefly(self, act: Callable[[], Any]) -> None:
        """A scheduler that does not answer must not hold up Ctrl-C or Ctrl-Z."""
        acting = asyncio.run_coroutine_threadsafe(act(), self._loop)
        concurrent.futures.wait([acting], _BRIEF_SECONDS)

    def _set_paused(self, paused: bool) -> None:
        async def tell() -> None:
            await self._client.run(dask_worker.set_paused, self._name, paused, on_error="ignore")

        self._briefly(tell)

    def _start(self, jobs: Sequence[Job]) -> list[Future[Compiled]]:
        if self._debugging.print_commands:
            for job in jobs:
                with contextlib.suppress(UserError, OSError):
                    command = [str(self.toolchain.clang), *job.module.arguments()]
                    self._say(shlex.join(command))
        queued = [
            QueuedJob(job.module, packed, self.expected_seconds(job.module))
            for job, packed in zip(jobs, job_batch.pack(jobs), strict=True)
        ]
        self._loop.call_soon_threadsafe(self._queue.add, queued)
        return [each.future for each in queued]

    # The rest runs on the loop's thread.

    async def _run(self) -> None:
        failure: Exception = Cancelled()
        async with contextlib.AsyncExitStack() as stack:
            try:
                await self._connect(stack)
                await self._follow_workers()
            except Exception as error:
                failure = error
            finally:
                if not self._ready.done():
                    self._ready.set_exception(failure)
                for worker in self._known.values():
                    self._dismiss(worker)
                self._queue.fail(failure)

    async def _connect(self, stack: contextlib.AsyncExitStack) -> None:
        try:
            # Before there is a client, which cannot even connect to a scheduler that is too old.
            security = distributed.Security().get_connection_args("client")
            async with distributed.rpc(self._address, connection_args=security) as scheduler:
                installed = await self._patiently(scheduler.versions())
            label = f"the Dask scheduler at {self._address}"
            self._versions.scheduler(label, installed["packages"])
            self._client = distributed.Client(
                self._address, asynchronous=True, set_as_default=False, name="compiler-opt"
            )
            stack.push_async_callback(self._client.close)
            await self._patiently(self._client)
        except UserError:
            raise
        except Exception as error:
            raise UserError(
                f"cannot reach a Dask scheduler at {self._address}: "
                f"{_cause(error.__cause__ or error)}\n"
                "  Start one as docs/cluster.md shows, or check the address and the TLS settings."
            ) from None

    async def _patiently(self, answer: Awaitable[T]) -> T:
        """`wait_for`, on the clock that Ctrl-Z stops."""
        task, started = asyncio.ensure_future(answer), self.manager.clock()
        try:
            while not task.done():
                if self.manager.clock() - started > self._patience + 1:
                    raise TimeoutError(f"no answer in {self._patience:g} s")
                await asyncio.wait([task], timeout=_POLL_SECONDS)
            return task.result()
        finally:
            task.cancel()

    async def _follow_workers(self) -> None:
        answered = had_workers = started = self.manager.clock()
        while True:
            try:
                listing = await self._patiently(self._client.scheduler.identity(n_workers=-1))
            except Exception as error:
                if self.manager.clock() - answered > self._patience:
                    raise UserError(
                        f"lost the Dask scheduler at {self._address}: {_cause(error)}\n"
                        "  Start it and its workers again, then repeat the command to resume."
                    ) from None
                await asyncio.sleep(_POLL_SECONDS)
                continue
            answered = self.manager.clock()
            self._update_workers(listing["workers"], answered)
            if threads := sum(each.threads for each in self._known.values() if each.admitted):
                self.workers, had_workers = threads, answered
                # Commands size their work by the first count, so it should be the whole one.
                joining = any(each.serving and not each.admitted for each in self._known.values())
                late = answered - started > self._patience
                if not self._ready.done() and (late or not joining):
                    self._ready.set_result(None)
            elif not self._queue and self._ready.done():
                had_workers = answered
            elif answered - had_workers > self._patience:
                raise UserError(self._no_workers())
            await asyncio.sleep(max(_POLL_SECONDS, len(self._known) / _WORKERS_POLLED_PER_SECOND))

    def _no_workers(self) -> str:
        refusals = [f"  {w.label}: {w.refusal}\n" for w in self._known.values() if w.refusal]
        return (
            f"the Dask scheduler at {self._address} had no usable worker for {self._patience:g} s."
            f"\n{''.join(refusals[:5])}  Start one as docs/cluster.md shows, then repeat"
            f" the command. To wait longer, set {_PATIENCE_VARIABLE}=10m."
        )

    def _update_workers(self, listing: dict[str, dict[str, Any]], now: float) -> None:
        for address in self._known.keys() - listing.keys():
            self._dismiss(self._known.pop(address), "is gone")
        for address, facts in listing.items():
            if address not in self._known:
                label = address if facts["name"] == address else f"{facts['name']} ({address})"
                self._known[address] = _Worker(address, f"worker {label}", facts["nthreads"])
            worker = self._known[address]
            if worker.heartbeat != facts["last_seen"]:
                worker.heartbeat, worker.heard = facts["last_seen"], now
            if now - worker.heard > self._patience:
                self._dismiss(worker, "does not answer")
            elif facts["status"] != "running":
                # Dask pauses a worker that is short of memory, and its tasks would wait.
                self._dismiss(worker, f"is {facts['status'].replace('_', ' ')}")
            elif not worker.serving and not worker.refusal:
                worker.serving = asyncio.create_task(self._serve(worker))

    def _dismiss(self, worker: _Worker, why: str | None = None) -> None:
        if why and worker.admitted:
            self._say(f"warning: {worker.label} {why}. Other workers take its compiles.")
        if worker.serving:
            worker.serving.cancel()
        worker.serving, worker.admitted = None, False

    def _refuse(self, worker: _Worker, why: str) -> None:
        worker.refusal = why
        self._say(f"warning: {worker.label} is refused: {why}")

    async def _serve(self, worker: _Worker) -> None:
        name, sender = f"{self._name}-{uuid.uuid4().hex}", job_batch.Sender()
        pullers: list[asyncio.Task[None]] = []
        workspace = None
        try:
            installed = await self._result(worker, "versions", distributed.versions.get_versions)
            self._versions.worker(worker.label, installed["packages"])
            workspace = self._submit(
                worker, name, dask_worker.open_workspace, name, self._digest, self._setup
            )
            if refusal := await workspace:
                self._refuse(worker, refusal)
            else:
                worker.admitted = True
                # With one batch more than threads, the next is there when one ends.
                pullers = [
                    asyncio.create_task(self._pull(worker, name, sender, spare=number == 0))
                    for number in range(worker.threads + 1)
                ]
                await asyncio.gather(*pullers)
        except Exception as error:
            worker.faults += 1
            if worker.faults >= _MAX_FAULTS:
                self._refuse(worker, f"{_cause(error)}. See its log, and check its installation.")
        finally:
            for puller in pullers:
                puller.cancel()
            if workspace:
                workspace.release()
        worker.serving, worker.admitted = None, False

    def _submit(self, worker: _Worker, key: str, *call: Any) -> distributed.Future:
        self._tasks += 1
        return self._client.submit(*call, key=key, workers=[worker.address], priority=-self._tasks)

    async def _result(self, worker: _Worker, kind: str, *call: Any) -> Any:
        task = self._submit(worker, f"{kind}-{uuid.uuid4().hex}", *call)
        try:
            return await task
        finally:
            task.release()

    async def _pull(
        self, worker: _Worker, name: str, sender: job_batch.Sender, spare: bool
    ) -> None:
        """Keeps one batch at a time on the worker."""
        while True:
            # The last jobs go only to threads that are free.
            while spare and len(self._queue) <= 2 * self.workers:
                await asyncio.sleep(_POLL_SECONDS * (1 + self.workers / 50))
            await self._queue.wait_for_jobs()
            if jobs := self._queue.take(self.workers):
                await self._compile(worker, name, sender, jobs)

    async def _compile(
        self, worker: _Worker, name: str, sender: job_batch.Sender, jobs: Sequence[QueuedJob]
    ) -> None:
        async def send(sender: job_batch.Sender) -> bytes:
            content = pickle.dumps(sender.batch([job.packed for job in jobs]))
            self.bytes_sent += len(content)
            return await self._result(worker, "compile", dask_worker.compile_batch, name, content)

        try:
            # A new sender leaves nothing out.
            reply = await send(sender) or await send(job_batch.Sender())
            results = dask_worker.read_reply(reply)
        except BaseException:
            self._queue.put_back(jobs, worker.label)
            raise
        worker.faults = 0
        for job, result in zip(jobs, results, strict=True):
            if isinstance(result, dict) and result["problem"]:
                result["problem"] += f"\nIt ran on {worker.label}."
            job.finish(Compiled(job.module, **result) if isinstance(result, dict) else result)
