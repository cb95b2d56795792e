"""Chooses the modules that a tuned policy leaves to plain clang."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from compiler_opt.build.baseline import Baseline
from compiler_opt.build.build import Build
from compiler_opt.build.executor import Executor
from compiler_opt.build.progress import Progress
from compiler_opt.build.runner import Compiled, Job
from compiler_opt.corpus.corpus import Corpus

_MOST_DECISIONS_TO_GIVE_UP = 0.25
_NO_PRODUCT = "it reaches no product of the build"


def find(
    corpus: Corpus,
    baseline: Baseline,
    plain: Build,
    placed: frozenset[int],
    unlike: Mapping[str, Compiled],
) -> dict[str, str]:
    """A reason by module name. `placed` are the functions that the link keeps apart.

    `unlike` is the result of `without_channel`.
    """
    reasons = dict.fromkeys((module.name for module in corpus.skipped), _NO_PRODUCT)
    # An amalgamation is still searched, since it is the program.
    at_stake = sum(len(each.decisions) for each in unlike.values())
    if at_stake <= _MOST_DECISIONS_TO_GIVE_UP * len(plain.keys):
        reasons |= dict.fromkeys(unlike, "clang inlines a recursion there that no policy can")
    for compiled in baseline.compiles:
        if compiled.left_alone or not compiled.ok:
            reasons[compiled.module.name] = compiled.left_alone or "it could not be measured"
    in_real_link = {m.name for program in plain.programs if program.links for m in program.modules}
    in_real_link.difference_update(each.module.name for each in plain.unsized)
    for compiled in plain.compiles:
        name, decisions = compiled.module.name, compiled.decisions
        callers = set(decisions.callers.tolist())
        if not placed.isdisjoint([*callers, *decisions.callees.tolist()]):
            reasons[name] = "the link puts one of its functions in a section apart"
        elif callers and name in in_real_link and callers.isdisjoint(plain.layout):
            reasons[name] = "the link drops all the code that a policy could change"
    return reasons


def without_decisions(plain: Build, names: dict[str, str]) -> Build:
    """The same build, in which there is nothing to search in those modules."""
    compiles = list(plain.compiles)
    for index, compiled in enumerate(compiles):
        if compiled.module.name in names:
            none = {field: np.asarray(rows)[:0] for field, rows in vars(compiled.decisions).items()}
            decisions = dataclasses.replace(compiled.decisions, **none)
            compiles[index] = dataclasses.replace(compiled, decisions=decisions)
    return dataclasses.replace(plain, compiles=compiles)


def without_channel(pool: Executor, build: Build, observer: Progress) -> dict[str, Compiled]:
    """Plain clang's compile of each module whose object is not what the heuristic's answers gave.

    Through the channel, clang never inlines a function into itself. By itself it sometimes does.
    """
    asked = [each for each in build.compiles if not each.left_alone]
    results = pool.results([Job(each.module, None) for each in asked], observer)
    return {
        plain.module.name: dataclasses.replace(ours, object=plain.object)
        for ours, plain in zip(asked, results, strict=True)
        if plain.ok and plain.object != ours.object
    }


def replaced(pool: Executor, build: Build, others: Mapping[str, Compiled]) -> Build:
    compiles = [others.get(each.module.name, each) for each in build.compiles]
    return Build.link(pool, compiles, build.programs) if others else build
