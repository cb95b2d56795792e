"""Chooses as many of a corpus's modules as fit in memory, and compile in a given time."""

import collections
import dataclasses
import math
import zlib
from collections.abc import Collection

from compiler_opt.build.time_plan import estimated_seconds
from compiler_opt.corpus.corpus import Corpus, Module, Program

# A build is held in memory, and each program has its own link, labels and call sites.
MAX_BITCODE_BYTES = 150e6
MAX_MODULES = 10_000
MAX_PROGRAMS = 100

# Of the time for a build, each program's link needs this much set aside.
_SECONDS_PER_PROGRAM = 0.25


def _shuffled(item: Module | Program) -> int:
    return zlib.crc32(item.name.encode(errors="replace"))


class Sampler:
    """Hands out modules in a fixed random order, so that a small sample is part of a larger one.

    Each is expected to take its estimate, times the ratio of measured to estimated time so far.
    """

    def __init__(
        self,
        corpus: Corpus,
        core_seconds: float,
        module_seconds: float = math.inf,
        max_bytes: float = MAX_BITCODE_BYTES,
    ) -> None:
        """`core_seconds` is for a build of the sample, and `module_seconds` for any one module."""
        count = int(min(MAX_PROGRAMS, max(1, core_seconds / _SECONDS_PER_PROGRAM)))
        programs = sorted(corpus.programs, key=_shuffled)[:count]
        modules = [module for program in programs for module in program.modules]
        self._waiting = collections.deque(sorted(modules, key=_shuffled))
        self._smallest = min(modules, key=lambda module: module.bitcode_bytes)
        self._core_seconds = core_seconds
        self.module_seconds = module_seconds
        self._bytes_left = max_bytes
        self._taken = 0
        # Estimates for the modules that are compiling, and for those that have compiled.
        self._running = self._estimated = 0.0
        # What the latter took, and what the failures did.
        self._measured = self._wasted = 0.0

    def take(self, count: float = math.inf) -> list[Module]:
        """Up to `count` more modules. The first call gives at least one."""
        pace = self._measured / self._estimated if self._estimated else 1
        taken: list[Module] = []
        while self._waiting and len(taken) < count and self._taken + len(taken) < MAX_MODULES:
            module = self._waiting.popleft()
            estimate = estimated_seconds([module])
            if (
                self._measured + pace * (self._running + estimate) <= self._core_seconds
                and self._wasted <= self._core_seconds
                and pace * estimate <= self.module_seconds
                and module.bitcode_bytes <= self._bytes_left
            ):
                taken.append(module)
                self._running += estimate
                self._bytes_left -= module.bitcode_bytes
        if not taken and not self._taken:
            taken = [self._smallest]
        self._taken += len(taken)
        return taken

    def record(self, module: Module, seconds: float, ok: bool) -> None:
        """A module that failed is not compiled again, so it says nothing about a build's time."""
        estimate = estimated_seconds([module])
        self._running -= estimate
        if ok:
            self._estimated += estimate
            self._measured += seconds
        else:
            self._wasted += seconds


def part(corpus: Corpus, names: Collection[str]) -> Corpus:
    """The corpus with only the modules of those names."""
    parts = (program.part(names) for program in corpus.programs)
    programs = tuple(program for program in parts if program.modules)
    left_out = corpus.left_out + len(corpus.modules) - len(names)
    return dataclasses.replace(corpus, programs=programs, left_out=left_out)
