"""Where the search starts. Each build here passes the guard, and is within the plain one."""

import dataclasses

from compiler_opt.build import time_plan
from compiler_opt.build.build import Build
from compiler_opt.build.builder import Builder, UnlinkedBuild
from compiler_opt.build.runner import Outcome
from compiler_opt.policy.exceptions import Exceptions
from compiler_opt.policy.model import Model
from compiler_opt.policy.policy import Policy
from compiler_opt.tune import repair
from compiler_opt.tune.plain_build import PlainBuild
from compiler_opt.tune.stage import Stage


class TimedOutWithPolicy(Exception):
    """That does not show whether the policy pays, so its exceptions must not be given up."""


@dataclasses.dataclass(frozen=True)
class Starter:
    builder: Builder
    plain: PlainBuild
    stage: Stage

    def from_tuned(self, stored: Policy) -> Build | None:
        """None if the policy has no exceptions, or they no longer pay."""
        policy = self.plain.policy(stored.model, stored.exceptions)
        kept = policy.exceptions
        if kept.use_model and not kept.sites and not kept.heuristic_modules:
            return None
        unlinked = self._compile(policy)
        if any(each.outcome is Outcome.TIMED_OUT for each in unlinked.failures):
            raise TimedOutWithPolicy
        build = None if unlinked.failures else unlinked.link(self.builder.linker)
        repaired = build and repair.by_site(self.builder, self.plain, build)
        return repaired if repaired and repaired.within(self.plain.build) else None

    def from_model(self, model: Model) -> Build:
        """Each module gets the model or the heuristic, whichever links smaller."""
        unlinked = self._compile(self.plain.policy(model, Exceptions()))
        failed = {each.module.name: each.module.source for each in unlinked.failures}
        policy = unlinked.policy.with_exceptions(heuristic_modules=failed)
        build = dataclasses.replace(unlinked, policy=policy).link(self.builder.linker)
        if mixed := build and self._mix(build):
            for method in (repair.by_site, repair.by_module):
                repaired = method(self.builder, self.plain, mixed)
                if repaired and repaired.within(self.plain.build):
                    return repaired
        return self.plain.under(model)

    def _compile(self, policy: Policy) -> UnlinkedBuild:
        unlinked = self.builder.start(self.plain.build, policy).wait()
        for compiled in unlinked.failures:
            self.stage.progress.failure(compiled)
        return unlinked

    def _mix(self, best: Build) -> Build | None:
        """Gives each module back to the heuristic if the link then shrinks.

        None for a model that loses in most modules: it would also decide for files added later.
        """
        budget = time_plan.Budget(max(1, self.stage.budget.part(time_plan.MIXING_SHARE).seconds))
        pairs = list(zip(self.plain.build.compiles, best.compiles, strict=True))
        differing = [index for index, (old, new) in enumerate(pairs) if old.object != new.object]
        # The objects that grew most come first.
        differing.sort(key=lambda index: len(pairs[index][0].object) - len(pairs[index][1].object))
        for index in differing:
            if budget.remaining() <= 0:
                break
            candidate = repair.given_back(self.builder, self.plain, best, [index])
            if candidate and candidate.size < best.size:
                best = candidate
        return None if 2 * len(best.policy.exceptions.heuristic_modules) > len(pairs) else best
