"""The first build of a corpus, with the heuristic's own decisions."""

import collections
import contextlib
import dataclasses
import math
import queue
import sys
from collections.abc import Sequence
from concurrent.futures import Future

from compiler_opt.build import sampling, time_plan
from compiler_opt.build.build import Build
from compiler_opt.build.builder import Builder
from compiler_opt.build.progress import Progress
from compiler_opt.build.runner import FOR_CREDIT, Compiled, Job, Outcome
from compiler_opt.build.time_plan import Budget
from compiler_opt.corpus.corpus import Corpus, Module, Program, is_thinlto_back_end, own_level
from compiler_opt.errors import UserError
from compiler_opt.policy.policy import Policy
from compiler_opt.policy.scope import SIZE_LEVELS, Scope

_LEVEL_SAMPLES = 5000


@dataclasses.dataclass(frozen=True)
class Baseline:
    # The modules that were compiled: all, or a sample.
    corpus: Corpus
    # Also those that failed.
    compiles: Sequence[Compiled]
    # What a policy that is made on these compiles is for.
    scope: Scope
    # Each program, without its modules that failed.
    builds: Sequence[Build]

    @property
    def has_decisions(self) -> bool:
        return any(each.decisions for each in self.compiles)

    def builds_with_decisions(self) -> list[Build]:
        """Having none is an error."""
        if builds := [build for build in self.builds if build.rows]:
            return builds
        if alone := next((each for each in self.compiles if each.left_alone), None):
            raise UserError(
                f"a policy may change no module in {self.corpus.path}. "
                f"For example, {alone.module.name} stays as it is because {alone.left_alone}."
            )
        raise UserError(
            f"clang asked no inlining question about the modules in {self.corpus.path}.\n"
            "  Were they built with -O0 or -fno-inline? Build with -Oz, and extract again."
        )


def scope_for(corpus: Corpus) -> Scope:
    """With the -O levels that a policy for this corpus is to be for, if its commands say.

    In a build for size, a file at another level is there for speed. In any other build, so is one
    that departs from the usual level.
    """
    counts: collections.Counter[str | None] = collections.Counter()
    for module in corpus.modules[:: 1 + len(corpus.modules) // _LEVEL_SAMPLES]:
        with contextlib.suppress(UserError, OSError):  # Its compile reports that.
            counts[own_level(module.arguments())] += 1
    levels = [level for level, _ in counts.most_common() if level and level != "-O0"]
    return Scope([level for level in levels if level in SIZE_LEVELS] or levels[:1])


def build_baseline(
    builder: Builder,
    corpus: Corpus,
    progress: Progress,
    budget: Budget | None = None,
    scope: Scope | None = None,
) -> Baseline:
    """With a budget, takes only as much of the corpus as can be learned from in that time.

    Plain clang compiles the modules outside `scope`, which then have no decisions.
    """
    progress.stage("Compiling with the heuristic")
    scope = scope or scope_for(corpus)
    sampler = None
    if budget:
        sampler = sampling.Sampler(corpus, *time_plan.sample_limits(budget, builder.workers))
    timeout = sampler.module_seconds if sampler else math.inf
    made = _compile(builder, Policy(scope=scope), corpus.modules, sampler, timeout)
    if len(made) < (total := len(corpus.modules)):
        more = " A larger --time_budget takes more." if math.isfinite(timeout) else ""
        progress.say(f"Using a sample: {len(made):,} of {total:,} modules.{more}")
        corpus = sampling.part(corpus, made)

    compiles = [made[module.name] for module in corpus.modules]
    for compiled in compiles:
        if not compiled.ok:
            progress.failure(compiled)
    if any(each.outcome is Outcome.TIMED_OUT and each.seconds >= timeout for each in compiles):
        progress.say(f"A module has {timeout:.0f} s to compile. A larger --time_budget gives more.")
    if not any(each.ok for each in compiles):
        raise UserError(f"none of the {len(compiles)} modules in {corpus.path} compiled")

    def link(program: Program) -> Build | None:
        good = [made[module.name] for module in program.modules if made[module.name].ok]
        if not program.uses_standard_link and len(good) < len(program.modules):
            progress.say(f"{program.name} lacks a module, so the standard link measures it.")
        return builder.linker.link(Policy(), [program], good) if good else None

    inside = [each for each in compiles if each.target]
    made_for = scope.replace(
        levels=scope.levels or [each.level for each in inside if each.level],
        targets=[each.target for each in inside],
        clang=builder.toolchain.version,
        thinlto_back_ends=bool(inside) and is_thinlto_back_end(inside[0].module.arguments()),
    )
    return Baseline(corpus, compiles, made_for, list(filter(None, map(link, corpus.programs))))


def _compile(
    builder: Builder,
    policy: Policy,
    modules: Sequence[Module],
    sampler: sampling.Sampler | None,
    timeout: float,
) -> dict[str, Compiled]:
    """A sample grows in waves, none much larger than what has been timed before it."""
    ended: queue.SimpleQueue[Future[Compiled]] = queue.SimpleQueue()

    def submit(wave: Sequence[Module]) -> int:
        jobs = [
            dataclasses.replace(Job.under(policy, m, FOR_CREDIT), timeout=timeout) for m in wave
        ]
        for future in builder.executor.submit(jobs):
            future.add_done_callback(ended.put)
        return len(jobs)

    made: dict[str, Compiled] = {}
    first_wave = 2 * builder.workers if math.isfinite(timeout) else math.inf
    running = submit(sampler.take(first_wave) if sampler else modules)
    while running:
        compiled = ended.get().result()
        # Many modules have the same inline functions.
        functions = tuple(map(sys.intern, compiled.functions))
        made[compiled.module.name] = dataclasses.replace(compiled, functions=functions)
        running -= 1
        if sampler:
            sampler.record(compiled.module, compiled.seconds, compiled.ok)
            if running <= builder.workers:
                running += submit(sampler.take(max(len(made), 2 * builder.workers)))
    return made
