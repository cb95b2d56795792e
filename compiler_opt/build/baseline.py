"""The first build of a corpus, with the heuristic's own decisions."""

import collections
import contextlib
import dataclasses
import functools
import math
import queue
import threading
from collections.abc import Sequence
from concurrent.futures import Future

from compiler_opt.build.deployed import Deployed
from compiler_opt.build.executor import Executor
from compiler_opt.build.progress import Budget, Progress
from compiler_opt.build.runner import FOR_CREDIT, Compiled, Outcome
from compiler_opt.build.sampling import Sampler, estimated_seconds, part
from compiler_opt.corpus.corpus import Corpus, Module, Program, is_thinlto_back_end, own_level
from compiler_opt.errors import UserError
from compiler_opt.policy.scope import SIZE_LEVELS, Scope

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
_LEVEL_SAMPLES = 5000


def levels_for(corpus: Corpus) -> list[str]:
    """The -O levels that a policy for this corpus is to be for. Empty if its commands do not say.

    In a build for size, a file at another level is there for speed. In any other build, so is one
    that departs from the usual level.
    """
    counts: collections.Counter[str | None] = collections.Counter()
    for module in corpus.modules[:: 1 + len(corpus.modules) // _LEVEL_SAMPLES]:
        with contextlib.suppress(UserError, OSError):  # Its compile reports that.
            counts[own_level(module.arguments())] += 1
    levels = [level for level, _ in counts.most_common() if level and level != "-O0"]
    return [level for level in levels if level in SIZE_LEVELS] or levels[:1]


class Baseline:
    """Compiles in the background from its creation, so that the caller can load TensorFlow.

    `corpus`, `sampled` and `programs` wait for the compiles, whose speed decides the sample.
    """

    def __init__(
        self,
        pool: Executor,
        corpus: Corpus,
        budget: Budget | None,
        observer: Progress,
        scope: Scope | None = None,
    ) -> None:
        """With a budget, takes only as much of the corpus as can be learned from in that time.

        Plain clang compiles the modules outside `scope`, which then have no decisions.
        """
        self._scope = scope or Scope(levels_for(corpus))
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
        heuristic = Deployed(scope=self._scope)
        jobs = [
            dataclasses.replace(heuristic.job(module, FOR_CREDIT), timeout=self._timeout)
            for module in modules
        ]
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

    @property
    def compiles(self) -> list[Compiled]:
        """All of them, also those that failed."""
        return list(self._compiles.result().values())

    @functools.cached_property
    def scope(self) -> Scope:
        """What a policy that is made on these compiles is for."""
        inside = [each for each in self.compiles if each.target]
        return self._scope.replace(
            levels=self._scope.levels or [each.level for each in inside if each.level],
            targets=[each.target for each in inside],
            clang=self._pool.toolchain.version,
            thinlto_back_ends=bool(inside) and is_thinlto_back_end(inside[0].module.arguments()),
        )

    @property
    def has_decisions(self) -> bool:
        return any(each.decisions for each in self.compiles)

    @property
    def programs(self) -> list[tuple[Program, list[Compiled]]]:
        """The programs that there is something to decide in. Having none is an error."""
        if programs := [each for each in self.all_programs if any(c.decisions for c in each[1])]:
            return programs
        if alone := next((each for each in self.compiles if each.left_alone), None):
            raise UserError(
                f"a policy may change no module in {self.corpus.path}. "
                f"For example, {alone.module.name} stays as it is because {alone.left_alone}."
            )
        raise UserError(
            f"clang asked no inlining question about the modules in {self.corpus.path}.\n"
            "  Were they built with -O0 or -fno-inline? Build with -Oz, and extract again."
        )

    @functools.cached_property
    def all_programs(self) -> list[tuple[Program, list[Compiled]]]:
        """The modules that compile, by program."""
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
            if any(compiled.ok for compiled in compiles):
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
        return programs
