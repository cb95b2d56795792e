"""Where the search starts. Each build here passes the guard, and is within the plain one."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from compiler_opt.build import time_plan
from compiler_opt.build.build import Build
from compiler_opt.build.builder import Builder, UnlinkedBuild
from compiler_opt.build.runner import Compiled, Outcome, rule_for
from compiler_opt.learn import cloning
from compiler_opt.policy.directory import PolicyDirectory
from compiler_opt.policy.exceptions import Exceptions
from compiler_opt.policy.model import Model
from compiler_opt.policy.network import Network
from compiler_opt.policy.policy import Policy
from compiler_opt.search.kinds import INLINING
from compiler_opt.tune import bundled, repair
from compiler_opt.tune.plain_build import PlainBuild
from compiler_opt.tune.stage import Stage

# Clang's inlining threshold at -Oz.
_SIZE_THRESHOLD = 5


class Start(NamedTuple):
    build: Build
    # Its model, or the directory that has that along with any exports.
    model: Network | PolicyDirectory
    # Whether the saved policy's exceptions are given up.
    replaces_exceptions: bool = False
    is_bundled: bool = False


def _count(exceptions: Exceptions) -> int:
    return (
        len(exceptions.sites) + len(exceptions.skips) + sum(map(len, exceptions.options.values()))
    )


class TimedOutWithPolicy(Exception):
    """That does not show whether the policy pays, so its exceptions must not be given up."""


@dataclasses.dataclass(frozen=True)
class Starter:
    builder: Builder
    plain: PlainBuild
    stage: Stage

    def choose(
        self,
        saved: Policy | None,
        model: PolicyDirectory | None,
        under_model: Sequence[Compiled] = (),
    ) -> Start:
        """The smallest of the saved policy, `model` and the heuristic. With neither, the bundled
        policy takes their place.

        `under_model` are all the modules as `model` compiles them, if those are at hand.
        """
        output, baseline = self.stage.output, self.plain.baseline
        if not saved and not model:
            return self._from_bundled()
        timed_out = (each.module for each in baseline.compiles if each.outcome is Outcome.TIMED_OUT)
        if saved and not baseline.corpus.is_sample and any(rule_for(saved, m) for m in timed_out):
            raise TimedOutWithPolicy

        self.stage.progress.stage("Compiling with the policy")
        resumed = self._from_tuned(saved) if saved else None
        starts = [Start(resumed, output.policy)] if resumed else []
        if model:
            fresh = model.load(self.builder.toolchain.features)
            build = self._from_tuned(fresh) or self._from_model(fresh.model, under_model)
            starts.append(Start(build, model))
        elif saved and not resumed:
            starts.append(Start(self._from_model(saved.model), output.policy))
        best = min(starts, key=lambda start: start.build.size)
        if not saved or not (saved.exceptions.sites or saved.exceptions.has_choices):
            return best
        if best.build is resumed:
            if _count(resumed.policy.exceptions) < _count(saved.exceptions):
                output.back_up(output.policy)  # --kinds has left some out.
            return best
        why = "The new model does better" if resumed else "The exceptions no longer pay"
        backup = output.back_up(output.policy)
        self.stage.progress.say(f"{why}. The old exceptions move to {backup}.")
        return best._replace(replaces_exceptions=True)

    def _from_bundled(self) -> Start:
        self.stage.progress.stage("Compiling with the bundled policy")
        asked = [each.module for each in self.plain.build.compiles if each.decisions]
        network = bundled.network_for(asked) if INLINING in self.plain.kinds else None
        model = network or self._cloned_heuristic()
        try:
            build = self._from_tuned(Policy(model, PolicyDirectory.bundled().exceptions()))
        except TimedOutWithPolicy:
            build = None
        build = build or (self._from_model(model) if network else self.plain.under(model))
        return Start(build, model, is_bundled=True)

    def _cloned_heuristic(self) -> Network:
        """A policy always has a model, for compilers that load one themselves."""
        if not (build := self.plain.build).rows:
            return Network.threshold(_SIZE_THRESHOLD)
        self.stage.progress.stage("Cloning")
        features, inlined = build.column("features"), build.column("inlined")
        rng = np.random.default_rng(self.stage.seed)
        return cloning.clone(build.names, features, inlined, self.stage.settings, rng)

    def _from_tuned(self, stored: Policy) -> Build | None:
        """None if the policy has no exceptions, or they no longer pay."""
        policy = self.plain.policy(stored.model, stored.exceptions)
        kept = policy.exceptions
        if kept.use_model and not (kept.sites or kept.heuristic_modules or kept.has_choices):
            return None
        unlinked = self._compile(policy)
        if any(each.outcome is Outcome.TIMED_OUT for each in unlinked.failures):
            raise TimedOutWithPolicy
        build = None if unlinked.failures else unlinked.link(self.builder.linker)
        repaired = build and repair.by_site(self.builder, self.plain, build)
        return repaired if repaired and repaired.within(self.plain.build) else None

    def _from_model(self, model: Model, under_model: Sequence[Compiled] = ()) -> Build:
        """Each module gets the model or the heuristic, whichever links smaller."""
        alone = self.plain.policy(model, Exceptions())
        unlinked = self._reuse(alone, under_model) if under_model else self._compile(alone)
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
        unlinked = self.builder.start(self.plain.build, policy, is_limited=False).wait()
        for compiled in unlinked.failures:
            self.stage.progress.failure(compiled)
        return unlinked

    def _reuse(self, policy: Policy, compiles: Sequence[Compiled]) -> UnlinkedBuild:
        """The modules that must stay plain have no decisions in the plain build."""
        by_name = {each.module.name: each for each in compiles}
        changed = {
            index: dataclasses.replace(by_name[plain.module.name], functions=plain.functions)
            for index, plain in enumerate(self.plain.build.compiles)
            if plain.decisions
        }
        return UnlinkedBuild(self.plain.build, policy, changed, [])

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
