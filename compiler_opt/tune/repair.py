"""Takes back the decisions of a policy that make a build do what the plain one does not."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from compiler_opt.build.build import Build
from compiler_opt.build.builder import Builder, UnlinkedBuild
from compiler_opt.policy.sites import KeyLevel
from compiler_opt.search.change import applied
from compiler_opt.search.functions import FunctionIndex
from compiler_opt.search.inlining import InliningChange
from compiler_opt.tune.plain_build import PlainBuild

# Each round compiles only the modules that it changes. Its answers can raise new questions.
_ROUNDS = 6


def by_site(builder: Builder, plain: PlainBuild, start: Build) -> Build | None:
    """Adds exceptions that answer as in `plain`, and takes back other choices in the same
    functions, until the guard passes. None if it never does."""
    build: Build | None = start
    rounds_left = _ROUNDS
    while build and (suspects := plain.guard.suspects(build)) is not None:
        answers, fewer = _plain_answers(plain.build, build, suspects), _without(build, suspects)
        if not rounds_left or not (answers or fewer):
            return None
        policy = applied([InliningChange(suspects, frozenset(), answers)], build)
        build = builder.build(build, policy.with_exceptions(**fewer))
        rounds_left -= 1
    return build


def by_module(builder: Builder, plain: PlainBuild, start: Build) -> Build | None:
    """Gives whole modules back to the heuristic, until the guard passes."""
    build: Build | None = start
    while build and (suspects := plain.guard.suspects(build)) is not None:
        involved = []
        for index, (old, new) in enumerate(zip(plain.build.compiles, build.compiles, strict=True)):
            sides = (old.decisions, new.decisions)
            named = (f for side in sides for f in (*side.callers.tolist(), *side.callees.tolist()))
            if old.object != new.object and not suspects.isdisjoint(named):
                involved.append(index)
        build = given_back(builder, plain, build, involved) if involved else None
    return build


def given_back(
    builder: Builder, plain: PlainBuild, build: Build, modules: Sequence[int]
) -> Build | None:
    """With the heuristic in the modules of those indexes. None if the link then fails.

    It needs no compile, since `build` must have no exceptions by site.
    """
    compiles = {index: plain.build.compiles[index] for index in modules}
    more = {each.module.name: each.module.source for each in compiles.values()}
    listed = {**build.policy.exceptions.heuristic_modules, **more}
    policy = build.policy.with_exceptions(heuristic_modules=listed)
    return UnlinkedBuild(build, policy, compiles, []).link(builder.linker)


def _without(build: Build, suspects: frozenset[int]) -> dict[str, Any]:
    """The fields of its exceptions, less the choices that reach the suspects. Empty if none do."""
    stored = build.policy.exceptions
    if not stored.has_choices:
        return {}
    index = FunctionIndex(build)
    keys = index.keys_of(suspects)
    modules = {module for each in suspects for module in index.modules.get(each, ())}
    skips = {key: each for key, each in stored.skips.items() if key not in keys}
    options = {name: each for name, each in stored.options.items() if name not in modules}
    is_same = (skips, options) == (stored.skips, stored.options)
    return {} if is_same else {"skips": skips, "options": options}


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
