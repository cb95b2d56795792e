"""Where the search starts: each module under the policy or the heuristic, as links smaller."""

from compiler_opt.process.cancellation import ProcessFailed
from compiler_opt.rollout.build import Build
from compiler_opt.rollout.deployed import Deployed
from compiler_opt.rollout.pool import Pool
from compiler_opt.rollout.trial import FOR_CREDIT
from compiler_opt.rollout.watch import Budget, Observer


def rebuild(pool: Pool, baseline: Build, policy: Deployed, observer: Observer) -> Build | None:
    """The baseline's modules under `policy`, or None if that fails to compile or link."""
    # No policy changes a module about which clang asks nothing, and in C that is often half.
    jobs = [policy.job(each.module, FOR_CREDIT) for each in baseline.compiles if each.decisions]
    fresh = {compiled.module.name: compiled for compiled in pool.results(jobs, observer)}
    compiles = [fresh.get(each.module.name, each) for each in baseline.compiles]
    for compiled in compiles:
        if not compiled.ok:
            observer.failure(compiled)
            return None
    try:
        return Build.link(pool, compiles, baseline.programs)
    except ProcessFailed:
        return None


def mix(
    pool: Pool, baseline: Build, built: Build, policy: Deployed, budget: Budget
) -> tuple[Build, Deployed]:
    """Gives each module back to the heuristic if the link then shrinks. This needs no compile.

    `built` is `policy`'s build, without exceptions. A policy that still loses, or loses in most
    modules, is not used at all: it would also decide for the files that are added later.
    """
    best = built
    growth = [
        len(a.object) - len(b.object) for a, b in zip(baseline.compiles, best.compiles, strict=True)
    ]
    swapped = set()
    for index in sorted(range(len(growth)), key=growth.__getitem__):
        if budget.remaining() <= 0:
            break
        if baseline.compiles[index].object == best.compiles[index].object:
            continue
        compiles = list(best.compiles)
        compiles[index] = baseline.compiles[index]
        try:
            candidate = Build.link(pool, compiles, baseline.programs)
        except ProcessFailed:
            continue
        if candidate.size < best.size:
            best = candidate
            swapped.add(index)
    if not best.within(baseline) or 2 * len(swapped) > len(growth):
        return baseline, policy.with_exceptions(use_model=False)
    sources: dict[bool, dict[str, str]] = {False: {}, True: {}}
    for index, compiled in enumerate(best.compiles):
        sources[index not in swapped][compiled.module.name] = compiled.module.source_name
    return best, policy.with_exceptions(
        heuristic_modules=sources[False], model_modules=sources[True]
    )
