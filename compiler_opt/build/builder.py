"""The one way to rebuild a program under another policy. Training and tuning both use it."""

import concurrent.futures
import dataclasses
import math
from collections.abc import Container, Mapping
from concurrent.futures import Future
from typing import NamedTuple

import numpy as np

from compiler_opt.build import time_plan
from compiler_opt.build.build import Build
from compiler_opt.build.credit_workers import CreditWorkers
from compiler_opt.build.executor import Executor
from compiler_opt.build.linker import Linker
from compiler_opt.build.optimized import OptimizedBitcode
from compiler_opt.build.runner import FOR_CREDIT, Compiled, Job, Record, rule_for
from compiler_opt.clang.passes import function_key
from compiler_opt.policy.choices import NO_CHOICES, Choices
from compiler_opt.policy.exceptions import Exceptions
from compiler_opt.policy.model import Heuristic
from compiler_opt.policy.network import Network
from compiler_opt.policy.policy import Policy
from compiler_opt.process.cancellation import ProcessFailed

# A policy under which clang asks this many times as often, after some grace, has blown it up.
_GROWTH, _GRACE_DECISIONS = 4, 2000
_THREADS = 8


@dataclasses.dataclass(frozen=True)
class UnlinkedBuild:
    """How the modules of `base` came out under `policy`. Another process can link it."""

    base: Build
    policy: Policy
    # Those that differ, by their index in `base`.
    compiles: Mapping[int, Compiled]
    # The modules that did not compile. They keep their objects from `base`.
    failures: list[Compiled]

    def link(self, linker: Linker) -> Build | None:
        """None if the link fails, as when an image outgrows its memory region."""
        base = self.base
        compiles = [self.compiles.get(index, old) for index, old in enumerate(base.compiles)]
        pairs = zip(base.compiles, compiles, strict=True)
        if base.sizes and all(old.object == new.object for old, new in pairs):
            return dataclasses.replace(base, policy=self.policy, compiles=compiles)
        try:
            return linker.link(self.policy, base.programs, compiles)
        except ProcessFailed:
            return None


@dataclasses.dataclass(frozen=True, eq=False)
class PendingBuild:
    """A build whose modules are compiling. Both mappings go by their index in `base`."""

    base: Build
    policy: Policy
    reused: Mapping[int, Compiled]
    futures: Mapping[int, Future[Compiled]]
    # Those that start from optimized bitcode.
    in_back_end: Container[int] = ()

    @property
    def seconds_left(self) -> float:
        """On one core."""
        waiting = (index for index, future in self.futures.items() if not future.done())
        return sum(self.base.compiles[index].seconds for index in waiting)

    def ends_within(self, seconds: float) -> bool:
        """Waits. If time runs out, the compiles that have yet to start never will."""
        timeout = max(seconds, 0) if math.isfinite(seconds) else None
        late = concurrent.futures.wait(self.futures.values(), timeout).not_done
        for future in late:
            future.cancel()
        return not late

    def wait(self) -> UnlinkedBuild:
        results = {index: future.result() for index, future in self.futures.items()}
        compiles = {index: self._completed(index, new) for index, new in results.items() if new.ok}
        failures = [compiled for compiled in results.values() if not compiled.ok]
        return UnlinkedBuild(self.base, self.policy, {**self.reused, **compiles}, failures)

    def _completed(self, index: int, new: Compiled) -> Compiled:
        """With what the compile could not tell."""
        old = self.base.compiles[index]
        if index in self.in_back_end:
            return dataclasses.replace(old, object=new.object, choices=new.choices)
        return dataclasses.replace(new, functions=old.functions)


class Builder:
    """A context manager.

    Attributes:
        executor: runs the compiles, here or on a cluster.
        threads: for waiting and linking while the caller goes on.
    """

    def __init__(self, executor: Executor) -> None:
        self.executor = executor
        self.manager = executor.manager
        self.toolchain = executor.toolchain
        self.linker = Linker(self.manager, self.toolchain)
        self.credit_workers = CreditWorkers(self.linker, lambda: executor.workers)
        # The latest listing of each module's passes, by its name.
        self._listings: dict[str, bytes] = {}
        self._optimized = OptimizedBitcode(executor)
        self.threads = concurrent.futures.ThreadPoolExecutor(_THREADS + self.credit_workers.most)

    def __enter__(self) -> "Builder":
        return self

    def __exit__(self, *_: object) -> None:
        # After an error, threads may be waiting for compiles until the executor closes.
        self.threads.shutdown(wait=False, cancel_futures=True)
        self.credit_workers.close()

    @property
    def workers(self) -> int:
        return self.executor.workers

    def start(
        self, base: Build, policy: Policy, record: Record = FOR_CREDIT, is_limited: bool = True
    ) -> PendingBuild:
        """Starts to compile the modules of `base` that can come out differently under `policy`.

        Clang is deterministic: where every answer stays the same, so does the object. If the build
        `is_limited`, a compile fails once it takes far more time or questions than in `base`.
        """
        predictions = [_predict(base, compiled, policy) for compiled in base.compiles]
        by_model = np.concatenate([each.by_model for each in predictions])
        answers = base.by_module(base.answers_with(policy.exceptions.sites, by_model))
        reused, jobs, same_middle_end = {}, {}, {}
        for index, (compiled, prediction) in enumerate(
            zip(base.compiles, predictions, strict=True)
        ):
            decisions, choices = compiled.decisions, _choices(policy.exceptions, compiled)
            inlines_alike = prediction.is_known
            inlines_alike &= np.array_equal(answers[index], decisions.inlined)
            if not inlines_alike or not choices.has_same_code(compiled.choices):
                job = Job.under(policy, compiled.module, record)
                job = self._with_choices(job, choices, compiled, inlines_alike)
                jobs[index] = _limited(job, compiled) if is_limited else job
                is_listed = compiled.listing or not choices.skips
                is_alike = inlines_alike and prediction.by_model is decisions.by_model
                if is_alike and is_listed and choices.has_same_middle_end(compiled.choices):
                    same_middle_end[index] = compiled
            elif prediction.by_model is not decisions.by_model:
                decisions = dataclasses.replace(decisions, by_model=prediction.by_model)
                reused[index] = dataclasses.replace(compiled, decisions=decisions)
        bitcode = self._optimized.of(list(same_middle_end.values()), base.policy)
        optimized = {i: each for i, each in zip(same_middle_end, bitcode, strict=True) if each}
        for index, each in optimized.items():
            jobs[index] = dataclasses.replace(jobs[index], optimized=each, trusts_numbers=False)
        futures = self.executor.submit(list(jobs.values()))
        for future in futures:
            future.add_done_callback(self._note_listing)
        started = dict(zip(jobs, futures, strict=True))
        return PendingBuild(base, policy, reused, started, set(optimized))

    def _with_choices(self, job: Job, choices: Choices, old: Compiled, inlines_alike: bool) -> Job:
        """With the best guess at the numbers of the passes to skip."""
        if not choices.skips or not inlines_alike:
            # Other inlining shifts the numbers. Wrong ones would only spoil the first listing.
            return dataclasses.replace(job, choices=choices)
        return dataclasses.replace(
            job,
            choices=choices.replace(numbers=old.choices.numbers or job.choices.numbers),
            listing=old.listing or self._listings.get(old.module.name, b""),
            trusts_numbers=choices.skips == old.choices.skips
            and choices.has_same_middle_end(old.choices),
        )

    def _note_listing(self, future: Future[Compiled]) -> None:
        if not future.cancelled() and not future.exception() and future.result().listing:
            self._listings[future.result().module.name] = future.result().listing

    def build(self, base: Build, policy: Policy) -> Build | None:
        return self.finish(self.start(base, policy))

    def finish(self, pending: PendingBuild) -> Build | None:
        """None if a compile or a link fails."""
        unlinked = pending.wait()
        return None if unlinked.failures else unlinked.link(self.linker)


def _choices(stored: Exceptions, compiled: Compiled) -> Choices:
    """As `Policy.choices`, but for the module's own functions alone, and without numbers."""
    if not stored.has_choices or not compiled.functions:
        return NO_CHOICES
    keys = list(map(function_key, compiled.functions))
    return Choices(
        stored.options.get(compiled.module.name, ()),
        {key: stored.skips[key] for key in keys if key in stored.skips},
        {key: stored.orders[key] for key in keys if key in stored.orders},
    )


class _Prediction(NamedTuple):
    # What the new model says at a module's recorded sites.
    by_model: np.ndarray
    # If not, only a compile can tell how the module comes out.
    is_known: bool = True


def _predict(base: Build, compiled: Compiled, policy: Policy) -> _Prediction:
    decisions = compiled.decisions
    if not decisions:
        return _Prediction(decisions.by_model)  # No policy changes a module that has no questions.
    old, new = (rule_for(each, compiled.module) for each in (base.policy, policy))
    if old and new and new.model is old.model:
        return _Prediction(decisions.by_model)
    # Under a model, clang stops inlining once a module has doubled. Under the heuristic it goes on.
    # So those two can give the same answers, and yet different objects.
    if old and new and isinstance(new.model, Network) and not isinstance(old.model, Heuristic):
        return _Prediction(new.model.margins(base.names, decisions.features) > 0)
    return _Prediction(decisions.by_model, is_known=False)


def _limited(job: Job, earlier: Compiled) -> Job:
    timeout = time_plan.compile_timeout(earlier.seconds)
    most = _GRACE_DECISIONS + _GROWTH * len(earlier.decisions)
    return dataclasses.replace(job, timeout=timeout, max_decisions=most)
