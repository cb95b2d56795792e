"""Chooses the modules that a tuned policy leaves to plain clang."""

import dataclasses

import numpy as np

from compiler_opt.corpus.corpus import Corpus
from compiler_opt.rollout.baseline import Baseline
from compiler_opt.rollout.build import Build

_NO_PRODUCT = "it reaches no product of the build"


def find(
    corpus: Corpus, baseline: Baseline, plain: Build, placed: frozenset[int]
) -> dict[str, str]:
    """A reason by module name. `placed` are the functions that the link keeps apart."""
    reasons = dict.fromkeys((module.name for module in corpus.skipped), _NO_PRODUCT)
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
