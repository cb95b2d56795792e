"""The first build of a corpus, with the heuristic's own decisions."""

import functools
import math
import queue
import threading
from collections.abc import Sequence
from concurrent.futures import Future

from compiler_opt.corpus.corpus import Corpus, Module, Program
from compiler_opt.errors import UserError
from compiler_opt.policy.protocol import Heuristic
from compiler_opt.rollout.pool import Pool
from compiler_opt.rollout.runner import Compiled, Job, Outcome
from compiler_opt.rollout.sampling import Sampler, estimated_seconds, part
from compiler_opt.rollout.trial import FOR_CREDIT
from compiler_opt.rollout.watch import Budget, Observer

__all__ = ["MIN_BUILDS", "Baseline", "estimated_seconds"]

# Learning needs about this many builds, so a corpus that allows fewer is sampled.
MIN_BUILDS = 6
# What a run needs besides builds: cloning, updates and exports.
_LEARNING_SECONDS = 12
# Below these, start-up dwarfs the compiles, and leaving modules out saves nothing.
_MIN_CORE_SECONDS = 3
_MIN_MODULE_SECONDS = 5
# One module may take this many times the wall time that there is for a build.
_PATIENCE = 1.5


class Baseline:
    """Compiles in the background from its creation, so that the caller can load TensorFlow.

    `corpus`, `sampled` and `programs` wait for the compiles, whose speed decides the sample.
    """

    def __init__(
        self, pool: Pool, corpus: Corpus, budget: Budget | None, observer: Observer
    ) -> None:
        """With a budget, takes only as much of the corpus as can be learned from in that time."""
        self._pool = pool
        self._whole = corpus
        self._observer = observer
        build_seconds = math.inf
        if budget:
            build_seconds = (budget.remaining() - _LEARNING_SECONDS) / MIN_BUILDS
        self._timeout = max(_MIN_MODULE_SECONDS, _PATIENCE * build_seconds)
        self._ended: queue.SimpleQueue[Future[Compiled]] = queue.SimpleQueue()
        self._compiles: Future[dict[str, Compiled]] = Future()
        observer.stage("Compiling with the heuristic")
        sampler, first = None, corpus.modules
        if budget:
            core_seconds = max(_MIN_CORE_SECONDS, build_seconds * pool.workers)
            sampler = Sampler(corpus, core_seconds, self._timeout)
            first = sampler.take(2 * pool.workers if math.isfinite(core_seconds) else math.inf)
        self._submit(first)
        threading.Thread(target=self._gather, args=(sampler, len(first)), daemon=True).start()

    def _submit(self, modules: Sequence[Module]) -> None:
        jobs = [Job(m, Heuristic(), record=FOR_CREDIT, timeout=self._timeout) for m in modules]
        for future in self._pool.submit(jobs):
            future.add_done_callback(self._ended.put)

    def _gather(self, sampler: Sampler | None, submitted: int) -> None:
        """Adds waves of modules, none much larger than what has been measured before it."""
        compiles: dict[str, Compiled] = {}
        try:
            while len(compiles) < submitted:
                compiled = self._ended.get().result()
                compiles[compiled.module.name] = compiled
                if sampler:
                    sampler.record(compiled.module, compiled.seconds, compiled.ok)
                    if submitted - len(compiles) <= self._pool.workers:
                        wave = sampler.take(max(len(compiles), 2 * self._pool.workers))
                        self._submit(wave)
                        submitted += len(wave)
        except Exception as error:
            self._compiles.set_exception(error)
        else:
            self._compiles.set_result(compiles)

    @functools.cached_property
    def corpus(self) -> Corpus:
        """The modules that were compiled."""
        taken, total = self._compiles.result(), len(self._whole.modules)
        if len(taken) == total:
            return self._whole
        more = " A larger --time_budget takes more." if math.isfinite(self._timeout) else ""
        self._observer.say(f"Using a sample: {len(taken):,} of {total:,} modules.{more}")
        return part(self._whole, taken)

    @property
    def sampled(self) -> bool:
        return self.corpus is not self._whole

    @property
    def share(self) -> float:
        """The part of all modules that `corpus` has."""
        return len(self.corpus.modules) / len(self._whole.modules)

    @functools.cached_property
    def programs(self) -> list[tuple[Program, list[Compiled]]]:
        """The modules that compile, by program. Programs without decisions are left out."""
        by_name = self._compiles.result()
        programs = []
        failures = 0
        for program in self.corpus.programs:
            compiles = [by_name[module.name] for module in program.modules]
            for compiled in compiles:
                if not compiled.ok:
                    failures += 1
                    self._observer.failure(compiled)
            if program.links and not all(compiled.ok for compiled in compiles):
                self._observer.say(
                    f"{program.name} lacks a module, so the standard link measures it."
                )
                program = Program(program.name, program.modules)
            if any(compiled.decisions for compiled in compiles):
                programs.append((program, [compiled for compiled in compiles if compiled.ok]))
        if any(
            compiled.outcome is Outcome.TIMED_OUT and compiled.seconds >= self._timeout
            for compiled in by_name.values()
        ):
            self._observer.say(
                f"A module has {self._timeout:.0f} s to compile. A larger --time_budget gives more."
            )
        if failures == len(self.corpus.modules):
            raise UserError(f"none of the {failures} modules in {self.corpus.path} compiled")
        if not programs:
            raise UserError(
                f"clang asked no inlining question about the modules in {self.corpus.path}.\n"
                "  Were they built with -O0 or -fno-inline? Build with -Oz, and extract again."
            )
        return programs
