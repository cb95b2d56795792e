"""The build that tuning has to beat, and the modules that it must leave to plain clang."""

import collections
import dataclasses
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from compiler_opt.build.baseline import Baseline
from compiler_opt.build.build import PER_MODULE, Build
from compiler_opt.build.builder import Builder
from compiler_opt.build.guard import Guard
from compiler_opt.build.runner import Compiled, Job, rule_for
from compiler_opt.clang import machine_code, size_options
from compiler_opt.clang.toolchain import llvm_options
from compiler_opt.link.image import symbol_id
from compiler_opt.policy.exceptions import Exceptions
from compiler_opt.policy.model import Model
from compiler_opt.policy.module_match import file_name
from compiler_opt.policy.policy import BY_HEURISTIC, BY_MODEL, Policy
from compiler_opt.search.kinds import INLINING, PASSES, of_option
from compiler_opt.tune.stage import Stage

NO_PRODUCT = "it reaches no product of the build"

_MOST_DECISIONS_TO_GIVE_UP = 0.25


class PlainBuild:
    """Attributes:
    baseline: what it is made from.
    build: the heuristic's build, with decisions only where a policy may change them.
    guard: holds other builds to what this one does.
    left_alone: why plain clang compiles a module, by its name.
    objects: plain clang's own, by module. Empty where another build has the last word.
    is_complete: whether it has every module of the program.
    kinds: those of change that may be made in it.
    """

    def __init__(
        self, builder: Builder, stage: Stage, baseline: Baseline, saved: Policy | None
    ) -> None:
        self.baseline = baseline
        self._corpus = corpus = stage.corpus
        self._known_options = lambda: llvm_options(builder.manager, builder.toolchain.clang)
        is_sample = baseline.corpus.is_sample
        # Only inlining has a model, which reaches the modules outside a sample.
        self.kinds = [kind for kind in stage.kinds if kind == INLINING or not is_sample]
        self.is_complete = not is_sample and not stage.not_extracted
        self.is_complete &= all(each.ok for each in baseline.compiles)
        # Having nothing to decide is an error, unless there is a reason or another stage.
        is_excused = stage.with_lto or any(each.left_alone for each in baseline.compiles)
        has_none = is_excused and not baseline.has_decisions
        heuristic = Build.merged(baseline.builds if has_none else baseline.builds_with_decisions())
        if heuristic.unsized:
            stage.progress.say(PER_MODULE)

        is_final = not is_sample and not stage.with_lto
        unlike = _without_channel(builder, heuristic, stage) if is_final else {}
        true = _replaced(builder, heuristic, unlike)
        self.objects = {each.module.name: each.object for each in true.compiles} if is_final else {}
        self.guard = Guard(builder.linker, true, stage.max_stack_growth, stage.real_links)

        self.left_alone = {each.name: NO_PRODUCT for each in corpus.skipped}
        # An amalgamation is still searched, since it is the program.
        at_stake = sum(len(each.decisions) for each in unlike.values())
        if at_stake <= _MOST_DECISIONS_TO_GIVE_UP * heuristic.rows:
            self.left_alone |= dict.fromkeys(
                unlike, "clang inlines a recursion there that no policy can"
            )
        self.left_alone |= _unchangeable(baseline, heuristic, self.guard.placed)
        left = {name: each for name, each in unlike.items() if name in self.left_alone}
        plain = true if len(left) == len(unlike) else _replaced(builder, heuristic, left)
        compiles = [
            _without_decisions(each) if each.module.name in self.left_alone else each
            for each in plain.compiles
        ]
        if placed := self.guard.placed:
            compiles = [_without_choices_if(each, placed) for each in compiles]
        self.build = dataclasses.replace(plain, compiles=compiles)

        modules = (*corpus.modules, *corpus.skipped)
        self._plain_modules = {m.name: m.source for m in modules if m.name in self.left_alone}
        self._plain_modules |= stage.not_extracted
        if saved and corpus.is_sample:
            self._plain_modules |= self._unseen(saved.exceptions.plain_modules)

    def policy(self, model: Model, old: Exceptions) -> Policy:
        """With the modules under today's names, and all namesakes, so that none is mistaken."""
        modules, earlier = self._corpus.modules, Policy(model, old)
        heuristic, use_model = {}, old.use_model
        if old.languages:
            others = [m for m in modules if earlier.decider(m.source, m.name) != BY_MODEL]
            use_model = len(others) < len(modules)
            heuristic = {m.name: m.source for m in others if use_model}
        elif old.use_model and old.heuristic_modules:
            returned = earlier.rules[BY_HEURISTIC]
            heuristic = {m.name: m.source for m in modules if rule_for(earlier, m) is returned}
            heuristic |= {} if self.is_complete else self._unseen(old.heuristic_modules)
        counts = collections.Counter(file_name(m.name, m.source) for m in modules)
        counts.update(file_name(*each) for each in self._plain_modules.items())
        namesakes = {m.name: m.source for m in modules if counts[file_name(m.name, m.source)] > 1}
        fields = {
            "use_model": use_model,
            "languages": {},
            "plain_modules": self._plain_modules,
            "heuristic_modules": heuristic,
            "model_modules": namesakes,
        }
        return earlier.with_exceptions(**fields | self._of_todays_kinds(earlier))

    def _of_todays_kinds(self, earlier: Policy) -> dict[str, Any]:
        """The fields of its exceptions, less what this run leaves out or this clang lacks."""
        old, options, numbers = earlier.exceptions, {}, {}
        known = self._known_options() if old.has_choices else set()
        for module in (each.module for each in self.build.compiles if old.has_choices):
            name = earlier.listed_name(module.source, module.name)
            numbers[module.name] = old.pass_numbers.get(name, "")
            own = size_options.among(earlier.choices(module.source, module.name).options, known)
            options[module.name] = tuple(sorted(o for o in own if of_option(o) in self.kinds))
        fields: dict[str, Any] = {
            "options": {name: each for name, each in options.items() if each},
            "pass_numbers": numbers,
            "skips": old.skips if PASSES in self.kinds else {},
        }
        return fields if INLINING in self.kinds else fields | {"sites": {}, "use_model": False}

    def under(self, model: Model) -> Build:
        """The same build, as that of a policy which has `model` and does not use it."""
        return dataclasses.replace(
            self.build, policy=self.policy(model, Exceptions(use_model=False))
        )

    def _unseen(self, listed: Mapping[str, str]) -> dict[str, str]:
        """The entries of an earlier run that this corpus has no module for."""
        present = {file_name(m.name, m.source) for m in self._corpus.modules}
        return {n: source for n, source in listed.items() if file_name(n, source) not in present}


def _unchangeable(baseline: Baseline, build: Build, placed: frozenset[int]) -> dict[str, str]:
    """A reason by module name. `placed` are the functions that the link keeps apart."""
    reasons = {
        compiled.module.name: compiled.left_alone or "it could not be measured"
        for compiled in baseline.compiles
        if compiled.left_alone or not compiled.ok
    }
    own_links = (each for each in build.programs if not each.uses_standard_link)
    in_real_link = {module.name for program in own_links for module in program.modules}
    in_real_link.difference_update(each.module.name for each in build.unsized)
    for compiled in build.compiles:
        name, decisions = compiled.module.name, compiled.decisions
        callers = set(decisions.callers.tolist())
        if not placed.isdisjoint([*callers, *decisions.callees.tolist()]):
            reasons[name] = "the link puts one of its functions in a section apart"
        elif callers and name in in_real_link and callers.isdisjoint(build.layout):
            reasons[name] = "the link drops all the code that a policy could change"
    return reasons


def _without_channel(builder: Builder, build: Build, stage: Stage) -> dict[str, Compiled]:
    """Plain clang's compile of each module whose object is not what the heuristic's answers gave.

    Through the channel, clang never inlines a function into itself. By itself it sometimes does.
    """

    def is_as_built(compiled: Compiled) -> bool:
        path = stage.plainly_built.get(compiled.module.name)
        built = path.read_bytes() if path and path.is_file() else b""
        return machine_code.digest(built) == machine_code.digest(compiled.object)

    asked = [each for each in build.compiles if not each.left_alone and not is_as_built(each)]
    results = builder.executor.results([Job(each.module) for each in asked], stage.progress)
    return {
        plain.module.name: dataclasses.replace(ours, object=plain.object)
        for ours, plain in zip(asked, results, strict=True)
        if plain.ok and plain.object != ours.object
    }


def _replaced(builder: Builder, build: Build, others: Mapping[str, Compiled]) -> Build:
    compiles = [others.get(each.module.name, each) for each in build.compiles]
    return builder.linker.link(build.policy, build.programs, compiles) if others else build


def _without_decisions(compiled: Compiled) -> Compiled:
    none = {field: np.asarray(rows)[:0] for field, rows in vars(compiled.decisions).items()}
    decisions = dataclasses.replace(compiled.decisions, **none)
    return dataclasses.replace(compiled, decisions=decisions, functions=())


def _without_choices_if(compiled: Compiled, placed: frozenset[int]) -> Compiled:
    """An option would also change those of its functions that the link keeps apart."""
    if placed.isdisjoint(symbol_id(os.fsencode(symbol)) for symbol in compiled.functions):
        return compiled
    return dataclasses.replace(compiled, functions=())
