"""Runs compiles on the workers of a Dask cluster.

The queue is here, and each worker pulls from it. Dask's own placement would know neither which
workers were refused nor which files each one holds.
"""

import asyncio
import collections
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
# A task costs Dask milliseconds, so short compiles share one while there is plenty of work.
_PARCEL_SECONDS = 2.0
_PARCEL_JOBS = 32
# A module that was on this many lost workers is taken for the cause.
_MAX_LOSSES = 5
# A worker that stays, but fails this often without a success between, is refused.
_MAX_FAULTS = 3


@dataclasses.dataclass
class _Waiting:
    job: Job
    order: job_batch.Order
    seconds: float
    future: Future[Compiled] = dataclasses.field(default_factory=Future)
    losses: int = 0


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
        self._debugging = debugging or Debugging()
        if self._debugging.keep_in:
            raise UserError(
                "--explicit_temps_dir cannot keep the folders of compiles on other machines.\n"
                "  Leave out either it or --scheduler."
            )
        if not address:
            raise UserError("--scheduler is empty. Give an address, such as tcp://127.0.0.1:8786.")
        self._versions = VersionCheck(say)
        super().__init__(manager, toolchain, 1, timeout)
        self.bytes_sent = self.bytes_received = 0
        self._address = address
        self._say = say
        self._name = f"compiler-opt-{uuid.uuid4().hex}"
        self._setup = pickle.dumps(
            (toolchain, dask_worker.banner(manager, toolchain.clang), timeout)
        )
        self._digest = dask_worker.code_digest()
        self._patience = dask.utils.parse_timedelta(dask.config.get(PATIENCE_SETTING))
        # Its logs and warnings are about faults and versions that are put into words here.
        for library in ("distributed", "tornado", "asyncio"):
            logging.getLogger(library).setLevel(logging.CRITICAL + 1)
        warnings.filterwarnings("ignore", module="distributed")

        # Only the loop's thread touches these.
        self._known: dict[str, _Worker] = {}
        self._queue: collections.deque[_Waiting] = collections.deque()
        self._queued_seconds = 0.0
        self._idle: collections.deque[asyncio.Future[None]] = collections.deque()
        self._tasks = 0
        self._client: distributed.Client
        self._failure: Exception | None = None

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
        waiting = [
            _Waiting(job, order, self.expected_seconds(job.module))
            for job, order in zip(jobs, job_batch.orders(jobs), strict=True)
        ]
        self._loop.call_soon_threadsafe(self._enqueue, waiting)
        return [each.future for each in waiting]

    # The rest runs on the loop's thread.

    async def _run(self) -> None:
        async with contextlib.AsyncExitStack() as stack:
            try:
                await self._connect(stack)
                await self._follow_workers()
            except Exception as error:
                self._failure = error
            finally:
                self._failure = self._failure or Cancelled()
                if not self._ready.done():
                    self._ready.set_exception(self._failure)
                for worker in self._known.values():
                    self._dismiss(worker)
                queue, self._queue = self._queue, collections.deque()
                self._enqueue(queue)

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
        answered = staffed = started = self.manager.clock()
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
            self._take_roll(listing["workers"], answered)
            if threads := sum(each.threads for each in self._known.values() if each.admitted):
                self.workers, staffed = threads, answered
                # Commands size their work by the first count, so it should be the whole one.
                joining = any(each.serving and not each.admitted for each in self._known.values())
                late = answered - started > self._patience
                if not self._ready.done() and (late or not joining):
                    self._ready.set_result(None)
            elif not self._queue and self._ready.done():
                staffed = answered
            elif answered - staffed > self._patience:
                raise UserError(self._no_workers())
            await asyncio.sleep(max(_POLL_SECONDS, len(self._known) / _WORKERS_POLLED_PER_SECOND))

    def _no_workers(self) -> str:
        refusals = [f"  {w.label}: {w.refusal}\n" for w in self._known.values() if w.refusal]
        return (
            f"the Dask scheduler at {self._address} had no usable worker for {self._patience:g} s."
            f"\n{''.join(refusals[:5])}  Start one as docs/cluster.md shows, then repeat"
            f" the command. To wait longer, set {_PATIENCE_VARIABLE}=10m."
        )

    def _take_roll(self, listing: dict[str, dict[str, Any]], now: float) -> None:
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
        lanes: list[asyncio.Task[None]] = []
        lease = None
        try:
            installed = await self._result(worker, "versions", distributed.versions.get_versions)
            self._versions.worker(worker.label, installed["packages"])
            lease = self._submit(
                worker, name, dask_worker.establish, name, self._digest, self._setup
            )
            if refusal := await lease:
                self._refuse(worker, refusal)
            else:
                worker.admitted = True
                # With one parcel more than threads, the next is there when one ends.
                lanes = [
                    asyncio.create_task(self._pull(worker, name, sender, spare=lane == 0))
                    for lane in range(worker.threads + 1)
                ]
                await asyncio.gather(*lanes)
        except Exception as error:
            worker.faults += 1
            if worker.faults >= _MAX_FAULTS:
                self._refuse(worker, f"{_cause(error)}. See its log, and check its installation.")
        finally:
            for lane in lanes:
                lane.cancel()
            if lease:
                lease.release()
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
        async def deliver(packed: job_batch.Parcel) -> bytes | None:
            content = pickle.dumps(packed)
            self.bytes_sent += len(content)
            return await self._result(worker, "compile", dask_worker.compile_parcel, name, content)

        while True:
            # One that was put back is running already. The others may have been cancelled.
            taken = [
                each
                for each in await self._take(spare)
                if each.losses or each.future.set_running_or_notify_cancel()
            ]
            if not taken:
                continue
            try:
                orders = [each.order for each in taken]
                reply = await deliver(sender.pack(orders))
                reply = reply or await deliver(job_batch.Sender().pack(orders))
                assert reply
                self.bytes_received += len(reply)
                results = pickle.loads(reply)
            except BaseException:
                self._put_back(taken, worker)
                raise
            worker.faults = 0
            for each, result in zip(taken, results, strict=True):
                if isinstance(result, dict):
                    if result["problem"]:
                        result["problem"] += f"\nIt ran on {worker.label}."
                    result = Compiled(each.job.module, **result)
                _settle(each.future, result)
            del taken, reply, results, each, result  # Not held while this lane waits.

    async def _take(self, spare: bool) -> list[_Waiting]:
        """The next jobs. The last ones go singly, and only to threads that are free."""
        while spare and len(self._queue) <= 2 * self.workers:
            await asyncio.sleep(_POLL_SECONDS * (1 + self.workers / 50))
        while not self._queue:
            self._idle.append(self._loop.create_future())
            await self._idle[-1]
        room = min(_PARCEL_SECONDS, self._queued_seconds / (4 * self.workers))
        taken = [self._queue.popleft()]
        room -= taken[0].seconds
        while self._queue and len(taken) < _PARCEL_JOBS and not taken[0].losses:
            if (room := room - self._queue[0].seconds) < 0:
                break
            taken.append(self._queue.popleft())
        self._queued_seconds -= sum(each.seconds for each in taken)
        return taken

    def _enqueue(self, waiting: Sequence[_Waiting], first: bool = False) -> None:
        if self._failure:
            for each in waiting:
                _settle(each.future, self._failure)
            return
        if first:
            self._queue.extendleft(reversed(waiting))
        else:
            self._queue.extend(waiting)
        self._queued_seconds += sum(each.seconds for each in waiting)
        while self._idle:
            if not (lane := self._idle.popleft()).done():
                lane.set_result(None)

    def _put_back(self, taken: Sequence[_Waiting], worker: _Worker) -> None:
        for each in taken:
            each.losses += 1
            if each.losses == _MAX_LOSSES:
                problem = UserError(
                    f"{_MAX_LOSSES} workers failed or were lost while they had "
                    f"{each.job.module.name}, the last being {worker.label}.\n"
                    "  See its log. If memory ran out, start workers with fewer --nthreads."
                )
                _settle(each.future, self._failure or problem)
        self._enqueue([each for each in taken if each.losses < _MAX_LOSSES], first=True)


def _settle(future: Future[Compiled], result: Compiled | Exception) -> None:
    # Its owner may have cancelled it.
    with contextlib.suppress(concurrent.futures.InvalidStateError):
        if isinstance(result, Exception):
            future.set_exception(result)
        else:
            future.set_result(result)
