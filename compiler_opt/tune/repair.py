"""Takes back the decisions of a policy that make a build do what the plain one does not."""

import numpy as np

from compiler_opt.build.build import Build
from compiler_opt.build.deployed import Deployed
from compiler_opt.build.executor import Executor
from compiler_opt.build.guard import Guard
from compiler_opt.policy.sites import KeyLevel
from compiler_opt.process.cancellation import ProcessFailed
from compiler_opt.search.inlining import Flip
from compiler_opt.search.trial import Trial

# Each round compiles only the modules that it changes. Its answers can raise new questions.
_ROUNDS = 6


def by_site(
    pool: Executor, guard: Guard, plain: Build, build: Build, policy: Deployed
) -> tuple[Build, Deployed] | None:
    """Adds exceptions that answer as in `plain`, until `guard` is content. None if it never is."""
    for rounds_left in reversed(range(_ROUNDS + 1)):
        if (suspects := guard.suspects(build)) is None:
            return build, policy
        if not rounds_left or not (answers := _plain_answers(plain, build, suspects)):
            break
        trial = Trial(pool, build, policy, [Flip(answers, frozenset(), 0, suspects)])
        build, policy = trial.finish()[0], trial.policy
        if not trial.complete:
            break
    return None


def by_module(
    pool: Executor, guard: Guard, plain: Build, build: Build, policy: Deployed
) -> tuple[Build, Deployed] | None:
    """Gives whole modules back to the heuristic. `policy` must have no exceptions by site."""
    while (suspects := guard.suspects(build)) is not None:
        compiles, returned = list(build.compiles), dict(policy.exceptions.heuristic_modules)
        for index, (before, after) in enumerate(zip(plain.compiles, build.compiles, strict=True)):
            sides = (before.decisions, after.decisions)
            named = (f for side in sides for f in (*side.callers.tolist(), *side.callees.tolist()))
            if before.object != after.object and not suspects.isdisjoint(named):
                compiles[index] = before
                returned[before.module.name] = before.module.source
        if len(returned) == len(policy.exceptions.heuristic_modules):
            return None
        try:
            build = Build.link(pool, compiles, plain.programs)
        except ProcessFailed:
            return None
        policy = policy.with_exceptions(heuristic_modules=returned)
    return build, policy


def _plain_answers(plain: Build, build: Build, suspects: frozenset[int]) -> dict[int, bool]:
    """By site key, for the suspects' calls where `plain` always gave the other answer.

    A call that `plain` lacks, because it came along with inlined code, goes by its callee.
    """
    given: dict[tuple[int, int] | int, set[bool]] = {}
    columns = (plain.column(field).tolist() for field in ("callers", "callees", "inlined"))
    for caller, callee, answer in zip(*columns, strict=True):
        given.setdefault((caller, callee), set()).add(answer)
        given.setdefault(callee, set()).add(answer)
    callers, callees, inlined = map(build.column, ("callers", "callees", "inlined"))
    wanted = np.fromiter(suspects, np.int64)
    answers = {}
    for row in np.flatnonzero(np.isin(callers, wanted) | np.isin(callees, wanted)).tolist():
        caller, callee, answer = int(callers[row]), int(callees[row]), bool(inlined[row])
        if (given.get((caller, callee)) or given.get(callee)) == {not answer}:
            answers[int(build.keys[row, KeyLevel.SITE])] = not answer
    return answers
