"""The first build of a corpus, with the heuristic's own decisions."""

from collections.abc import Callable

from compiler_opt.corpus.corpus import Corpus, Program
from compiler_opt.errors import UserError
from compiler_opt.policy.protocol import Heuristic
from compiler_opt.rollout.pool import Pool
from compiler_opt.rollout.runner import Compiled, Job
from compiler_opt.rollout.trial import FOR_CREDIT


class Baseline:
    """Compiles in the background from its creation, so that the caller can load TensorFlow."""

    def __init__(self, pool: Pool, corpus: Corpus) -> None:
        self.corpus = corpus
        jobs = [Job(module, Heuristic(), record=FOR_CREDIT) for module in corpus.modules]
        self._futures = pool.submit(jobs)

    def finish(
        self, on_failure: Callable[[Compiled], None]
    ) -> list[tuple[Program, list[Compiled]]]:
        """The modules that compiled, by program. Programs without a decision are left out."""
        futures, self._futures = iter(self._futures), []
        programs = []
        failures = 0
        for program in self.corpus.programs:
            compiles = [next(futures).result() for _ in program.modules]
            for compiled in compiles:
                if not compiled.ok:
                    failures += 1
                    on_failure(compiled)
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
