"""Where the search starts: each module under the policy or the heuristic, as links smaller."""

import dataclasses

from compiler_opt.build.build import Build
from compiler_opt.build.deployed import Deployed
from compiler_opt.build.executor import Executor
from compiler_opt.build.guard import Guard
from compiler_opt.build.progress import Budget, Progress
from compiler_opt.build.runner import FOR_CREDIT, Compiled, Outcome
from compiler_opt.process.cancellation import ProcessFailed
from compiler_opt.tune import repair

_SHARE_FOR_MIXING = 0.05


class TimedOutWithPolicy(Exception):
    pass


@dataclasses.dataclass(frozen=True)
class Starter:
    """Its results pass the guard, and no program in them is larger than in `plain`."""

    pool: Executor
    plain: Build
    guard: Guard
    budget: Budget
    observer: Progress

    def from_tuned(self, policy: Deployed) -> tuple[Build, Deployed] | None:
        """None if it no longer pays. Raises `TimedOutWithPolicy`, which shows no such thing."""
        compiles = self._compile(policy)
        if any(each.outcome is Outcome.TIMED_OUT for each in compiles):
            raise TimedOutWithPolicy
        build = self._link(compiles) if all(each.ok for each in compiles) else None
        repaired = build and repair.by_site(self.pool, self.guard, self.plain, build, policy)
        return repaired if repaired and repaired[0].within(self.plain) else None

    def from_model(self, policy: Deployed) -> tuple[Build, Deployed]:
        """`policy` has no exceptions but its plain modules."""
        compiles = self._compile(policy)
        failed = {each.module.name: each.module.source for each in compiles if not each.ok}
        pairs = zip(self.plain.compiles, compiles, strict=True)
        build = self._link([ours if ours.ok else plain for plain, ours in pairs])
        mixed = build and self._mix(build, policy.with_exceptions(heuristic_modules=failed))
        for method in (repair.by_site, repair.by_module) if mixed else ():
            assert mixed
            repaired = method(self.pool, self.guard, self.plain, *mixed)
            if repaired and repaired[0].within(self.plain):
                return repaired
        return self.plain, policy.with_exceptions(use_model=False)

    def _compile(self, policy: Deployed) -> list[Compiled]:
        # No policy changes a module about which clang asks nothing, and in C that is often half.
        asked = [each.module for each in self.plain.compiles if each.decisions]
        results = self.pool.results([policy.job(m, FOR_CREDIT) for m in asked], self.observer)
        fresh = {compiled.module.name: compiled for compiled in results}
        for compiled in fresh.values():
            if not compiled.ok:
                self.observer.failure(compiled)
        return [fresh.get(each.module.name, each) for each in self.plain.compiles]

    def _link(self, compiles: list[Compiled]) -> Build | None:
        try:
            return Build.link(self.pool, compiles, self.plain.programs)
        except ProcessFailed:
            return None  # As when the image outgrew its memory region.

    def _mix(self, best: Build, policy: Deployed) -> tuple[Build, Deployed] | None:
        """Gives each module back to the heuristic if the link then shrinks. This needs no compile.

        None for a model that loses in most modules: it would also decide for files added later.
        """
        budget = Budget(max(1, _SHARE_FOR_MIXING * self.budget.remaining()))
        plain = self.plain.compiles
        growth = [len(a.object) - len(b.object) for a, b in zip(plain, best.compiles, strict=True)]
        returned = dict(policy.exceptions.heuristic_modules)
        for index in sorted(range(len(growth)), key=growth.__getitem__):
            if budget.remaining() <= 0:
                break
            if plain[index].object == best.compiles[index].object:
                continue
            compiles = list(best.compiles)
            compiles[index] = plain[index]
            if (candidate := self._link(compiles)) and candidate.size < best.size:
                best = candidate
                returned[plain[index].module.name] = plain[index].module.source
        if 2 * len(returned) > len(growth):
            return None
        return best, policy.with_exceptions(heuristic_modules=returned)
