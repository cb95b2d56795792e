"""The first build of a corpus, with the heuristic's own decisions."""

import dataclasses
import functools
import math
import zlib
from collections.abc import Sequence

from compiler_opt.corpus.corpus import Corpus, Module, Program
from compiler_opt.errors import UserError
from compiler_opt.policy.protocol import Heuristic
from compiler_opt.rollout.pool import Pool
from compiler_opt.rollout.runner import Compiled, Job
from compiler_opt.rollout.trial import FOR_CREDIT
from compiler_opt.rollout.watch import Budget, Observer

# Learning needs about this many builds, so a corpus that allows fewer is sampled.
MIN_BUILDS = 6
# What a core compiles per second, and what fits in memory, for choosing that sample.
_BITCODE_BYTES_PER_SECOND = 0.5e6
_SECONDS_PER_MODULE = 0.02
_MAX_BITCODE_BYTES = 150e6


def estimated_seconds(modules: Sequence[Module]) -> float:
    """Roughly what compiling them takes on one core."""
    return sum(_SECONDS_PER_MODULE + m.bitcode_bytes / _BITCODE_BYTES_PER_SECOND for m in modules)


def sample(corpus: Corpus, core_seconds: float, max_bytes: float = _MAX_BITCODE_BYTES) -> Corpus:
    """The whole corpus if a build of it fits the limits, else a random part of each program."""

    def turn(module: Module) -> int:
        return zlib.crc32(module.name.encode(errors="replace"))

    kept: set[str] = set()
    for module in sorted(corpus.modules, key=turn):
        seconds = estimated_seconds([module])
        if not kept or (seconds <= core_seconds and module.bitcode_bytes <= max_bytes):
            kept.add(module.name)
            core_seconds -= seconds
            max_bytes -= module.bitcode_bytes
    programs = []
    for program in corpus.programs:
        modules = tuple(module for module in program.modules if module.name in kept)
        if modules:
            # A real link needs all its modules.
            whole = len(modules) == len(program.modules)
            programs.append(program if whole else Program(program.name, modules))
    return dataclasses.replace(corpus, programs=tuple(programs))


class Baseline:
    """Compiles in the background from its creation, so that the caller can load TensorFlow."""

    def __init__(
        self, pool: Pool, corpus: Corpus, budget: Budget | None, observer: Observer
    ) -> None:
        """With a budget, takes only as much of the corpus as can be learned from in that time."""
        self.corpus = corpus
        if budget:
            # Below a few seconds, start-up dwarfs the compiles, and sampling saves nothing.
            self.corpus = sample(corpus, max(4, budget.seconds * pool.workers / MIN_BUILDS))
        count = len(self.corpus.modules)
        self.sampled = count < len(corpus.modules)
        if self.sampled:
            more = (
                " A larger --time_budget takes more."
                if budget and math.isfinite(budget.seconds)
                else ""
            )
            observer.say(f"Using a sample: {count:,} of {len(corpus.modules):,} modules.{more}")
        self._observer = observer
        observer.stage("Compiling with the heuristic")
        self._futures = pool.submit(
            [Job(module, Heuristic(), record=FOR_CREDIT) for module in self.corpus.modules]
        )

    @functools.cached_property
    def programs(self) -> list[tuple[Program, list[Compiled]]]:
        """Waits for the modules that compile, by program. Those without decisions are left out."""
        futures, self._futures = iter(self._futures), []
        programs = []
        failures = 0
        for program in self.corpus.programs:
            compiles = [next(futures).result() for _ in program.modules]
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
        if failures == len(self.corpus.modules):
            raise UserError(f"none of the {failures} modules in {self.corpus.path} compiled")
        if not programs:
            raise UserError(
                f"clang asked no inlining question about the modules in {self.corpus.path}.\n"
                "  Were they built with -O0 or -fno-inline? Build with -Oz, and extract again."
            )
        return programs
