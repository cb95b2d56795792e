"""The one way to rebuild a program under another policy. Training and tuning both use it."""

import concurrent.futures
import dataclasses
import math
from collections.abc import Iterator, Mapping
from concurrent.futures import Future

import numpy as np

from compiler_opt.build import time_plan
from compiler_opt.build.build import Build
from compiler_opt.build.credit_workers import CreditWorkers
from compiler_opt.build.executor import Executor
from compiler_opt.build.linker import Linker
from compiler_opt.build.runner import FOR_CREDIT, Compiled, Job, Record, rule_for
from compiler_opt.policy.network import Network
from compiler_opt.policy.policy import Policy, Rule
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


@dataclasses.dataclass(frozen=True)
class PendingBuild:
    """A build whose modules are compiling. Both mappings go by their index in `base`."""

    base: Build
    policy: Policy
    reused: Mapping[int, Compiled]
    futures: Mapping[int, Future[Compiled]]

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
        compiles = {index: compiled for index, compiled in results.items() if compiled.ok}
        failures = [compiled for compiled in results.values() if not compiled.ok]
        return UnlinkedBuild(self.base, self.policy, {**self.reused, **compiles}, failures)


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

    def start(self, base: Build, policy: Policy, record: Record = FOR_CREDIT) -> PendingBuild:
        """Starts to compile the modules of `base` that can come out differently under `policy`.

        Clang is deterministic: where every answer stays the same, so does the object.
        """
        rules = [rule_for(policy, c.module) if c.decisions else None for c in base.compiles]
        by_model = list(self._model_answers(base, rules))
        known = [
            compiled.decisions.by_model if own is None else own
            for compiled, own in zip(base.compiles, by_model, strict=True)
        ]
        given = base.answers_with(policy.exceptions.sites, np.concatenate(known))
        reused, jobs = {}, {}
        for index, answers in enumerate(base.by_module(given)):
            compiled, own = base.compiles[index], by_model[index]
            if not (decisions := compiled.decisions):
                continue  # No policy changes a module about which clang asks nothing.
            if own is None or not np.array_equal(answers, decisions.inlined):
                timeout = time_plan.compile_timeout(compiled.seconds)
                most = _GRACE_DECISIONS + _GROWTH * len(decisions)
                jobs[index] = Job(compiled.module, rules[index], record, timeout, most)
            elif own is not decisions.by_model:
                decisions = dataclasses.replace(decisions, by_model=own)
                reused[index] = dataclasses.replace(compiled, decisions=decisions)
        futures = self.executor.submit(list(jobs.values()))
        return PendingBuild(base, policy, reused, dict(zip(jobs, futures, strict=True)))

    def build(self, base: Build, policy: Policy) -> Build | None:
        return self.finish(self.start(base, policy))

    def finish(self, pending: PendingBuild) -> Build | None:
        """None if a compile or a link fails."""
        unlinked = pending.wait()
        return None if unlinked.failures else unlinked.link(self.linker)

    @staticmethod
    def _model_answers(base: Build, rules: list[Rule | None]) -> Iterator[np.ndarray | None]:
        """What each rule's model says at its module's sites. None if only a compile can tell."""
        for compiled, rule in zip(base.compiles, rules, strict=True):
            earlier = rule and rule_for(base.policy, compiled.module)
            if rule and earlier and rule.model is earlier.model:
                yield compiled.decisions.by_model
            elif rule and isinstance(rule.model, Network):
                yield rule.model.margins(base.names, compiled.decisions.features) > 0
            else:
                yield None
