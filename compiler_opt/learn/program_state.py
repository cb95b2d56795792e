"""One program in training: its latest build, and how that compares with the heuristic's."""

import math
import zlib

import numpy as np

from compiler_opt.build.build import Build
from compiler_opt.build.builder import UnlinkedBuild
from compiler_opt.build.linker import Linker
from compiler_opt.learn.evaluation import ProgramResult

_MIN_MODULES_TO_HOLD_OUT = 10
_SITE_SAMPLE = 20_000


class ProgramState:
    """Attributes:
    build: the whole program, under the latest network that built it.
    seen: the same without the held-out modules. Learners look at this one alone.
    is_broken: whether the last network that was tried failed to compile or link it.
    """

    def __init__(self, baseline: Build, linker: Linker, held_out_fraction: float) -> None:
        [program] = baseline.programs
        self.name = program.name
        self._linker = linker
        # A real link needs all its modules.
        self._held_out = _held_out(baseline, program.uses_standard_link * held_out_fraction)
        self._adopt(baseline)
        self._baseline_bytes = (baseline.size, self._held_out_bytes)
        self.is_broken = False

    @property
    def result(self) -> ProgramResult:
        whole, held_out = self._baseline_bytes
        sizes = (whole, self.build.size, held_out, self._held_out_bytes)
        return ProgramResult(self.name, *sizes, len(self._held_out))

    def update(self, unlinked: UnlinkedBuild) -> None:
        """Links a new build, which becomes the latest if it works."""
        build = None if unlinked.failures else unlinked.link(self._linker)
        self.is_broken = not build
        if build:
            self._adopt(build)

    def sites(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """The features and answers of a sample of the call sites."""
        rows = rng.permutation(self.seen.rows)[:_SITE_SAMPLE]
        return self.seen.features(rows), self.seen.column("inlined")[rows]

    def _adopt(self, build: Build) -> None:
        self.build, self.seen, self._held_out_bytes = build, build, 0
        if self._held_out:
            seen = [each for each in build.compiles if each.module.name not in self._held_out]
            unseen = [each for each in build.compiles if each.module.name in self._held_out]
            self.seen = self._linker.link(build.policy, build.programs, seen)
            self._held_out_bytes = self._linker.link(build.policy, build.programs, unseen).size


def _held_out(build: Build, fraction: float) -> set[str]:
    """Chosen by name, so that the same modules stay unseen when a run resumes."""
    asked = [compiled.module for compiled in build.compiles if compiled.decisions]
    if len(asked) < _MIN_MODULES_TO_HOLD_OUT:
        return set()
    # The largest quarter holds too much of the program to go without labels.
    asked.sort(key=lambda module: module.bitcode_bytes)
    names = [module.name for module in asked[: 3 * len(asked) // 4]]
    names.sort(key=lambda name: zlib.crc32(name.encode(errors="replace")))
    return set(names[: math.ceil(fraction * len(asked))])
