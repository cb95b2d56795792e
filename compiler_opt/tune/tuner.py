"""One stage from start to end: build plainly, train, search, and save each improvement."""

import dataclasses
import math
from collections.abc import Iterator

import numpy as np

from compiler_opt.build import time_plan
from compiler_opt.build.baseline import Baseline, build_baseline
from compiler_opt.build.build import Build, model_answers
from compiler_opt.build.builder import Builder
from compiler_opt.build.runner import Outcome, rule_for
from compiler_opt.errors import UserError
from compiler_opt.learn import cloning
from compiler_opt.policy.directory import PolicyDirectory
from compiler_opt.policy.network import Network
from compiler_opt.policy.policy import Policy
from compiler_opt.search.hill_climbing import Search, all_proposers
from compiler_opt.tune import training
from compiler_opt.tune.output import TuningState
from compiler_opt.tune.plain_build import PlainBuild
from compiler_opt.tune.stage import Stage
from compiler_opt.tune.start import Starter, TimedOutWithPolicy

# Clang's inlining threshold at -Oz.
_SIZE_THRESHOLD = 5


@dataclasses.dataclass(frozen=True)
class Tuned:
    baseline: Baseline
    plain: PlainBuild
    # Under the policy that is saved.
    build: Build
    # Whether time ran out before the search could begin.
    out_of_time: bool = False


def improvements(builder: Builder, stage: Stage) -> Iterator[Tuned]:
    """Yields the start, and then each smaller build, once its policy is saved."""
    output, progress, features = stage.output, stage.progress, builder.toolchain.features
    saved = output.policy.load(features) if output.has_policy() else None
    state, model = output.state(), _users_model(stage, saved, features)

    time_to_train = training.time_to_train(stage, builder.workers)
    # A sample that the whole budget could only just learn from would leave no time to tune it.
    sample_time = stage.budget.part(0.5) if stage.may_sample else None
    baseline = build_baseline(builder, stage.corpus, progress, sample_time, stage.scope)
    if time_to_train:
        model, is_trained = training.train(builder, stage, baseline, time_to_train)
        state = dataclasses.replace(state, trained=is_trained)

    plain = PlainBuild(builder, stage, baseline, saved)
    try:
        build, source = _best_start(builder, stage, baseline, plain, saved, model)
    except TimedOutWithPolicy:
        _keep_saved_policy(stage, saved, model)
        yield Tuned(baseline, plain, plain.build)
        return
    if saved and saved.exceptions.sites and (source or not build.policy.exceptions.sites):
        state = TuningState(state.trained)  # What was tried beside the old exceptions may pay now.
    if stage.start and not saved:
        state = dataclasses.replace(state, trained=build.policy.exceptions.use_model)

    proposers = all_proposers()
    for proposer in proposers:
        proposer.restore(state.arrays)
    settings = stage.settings.search
    search = Search(
        builder, build, plain.build, plain.guard, proposers, settings, stage.seed, state.steps
    )
    build_seconds = time_plan.wall_seconds(plain.build.seconds, builder.workers)
    evaluation = time_plan.evaluation_seconds(build_seconds, bool(plain.objects))
    budget = stage.budget.part(reserve=stage.then_evaluate * evaluation)

    def save_state() -> None:
        arrays = {name: each for one in proposers for name, each in one.to_arrays().items()}
        output.write_state(
            TuningState(state.trained, baseline.corpus.is_sample, search.steps, arrays)
        )

    def save(model_source: Network | PolicyDirectory) -> Tuned:
        _save_policy(stage, baseline, plain, search.build, model_source)
        save_state()
        progress.gain(1 - search.build.size / plain.build.size)
        return Tuned(baseline, plain, search.build, out_of_time)

    progress.stage("Tuning")
    out_of_time = not search.is_exhausted and search.affordable_trials(budget) < 1
    yield save(source or output.policy)
    if out_of_time:
        needed = math.ceil(2 * time_plan.with_safety(build_seconds))
        progress.say(f"No time is left for tuning, whose rounds take at least {needed} s.")
    for _ in search.improvements(budget):
        yield save(output.policy)
    save_state()


def _users_model(
    stage: Stage, saved: Policy | None, features: tuple[str, ...]
) -> PolicyDirectory | None:
    """The policy that the user named, unless the saved one has already been tuned from it."""
    named = stage.start.load(features) if stage.start else None
    if named and saved and named.model != saved.model:
        raise UserError(
            f"{stage.output.policy} was tuned from another policy than {stage.start}.\n"
            "  Choose a new output folder, or leave out --policy_path to go on with it."
        )
    return None if saved else stage.start


def _best_start(
    builder: Builder,
    stage: Stage,
    baseline: Baseline,
    plain: PlainBuild,
    saved: Policy | None,
    model: PolicyDirectory | None,
) -> tuple[Build, Network | PolicyDirectory | None]:
    """The best of the saved policy, `model` and the heuristic. Also where its model is from, unless
    that is the saved one."""
    if not saved and not model:
        clone = _cloned_heuristic(stage, plain.build)
        return plain.under(clone), clone
    timed_out = (each.module for each in baseline.compiles if each.outcome is Outcome.TIMED_OUT)
    if saved and not baseline.corpus.is_sample and any(rule_for(saved, each) for each in timed_out):
        raise TimedOutWithPolicy
    stage.progress.stage("Compiling with the policy")
    starter = Starter(builder, plain, stage)
    resumed = starter.from_tuned(saved) if saved else None
    starts: list[tuple[Build, PolicyDirectory | None]] = [(resumed, None)] if resumed else []
    if model:
        fresh = model.load(builder.toolchain.features)
        starts.append((starter.from_tuned(fresh) or starter.from_model(fresh.model), model))
    elif saved and not resumed:
        starts.append((starter.from_model(saved.model), None))
    build, source = min(starts, key=lambda start: start[0].size)
    if saved and saved.exceptions.sites and build is not resumed:
        why = "The new model does better" if resumed else "The exceptions no longer pay"
        backup = stage.output.back_up(saved.exceptions)
        stage.progress.say(f"{why}. The old exceptions move to {backup}.")
    return build, source


def _cloned_heuristic(stage: Stage, plain: Build) -> Network:
    """A policy always has a model, for compilers that load one themselves."""
    if not plain.rows:
        return Network.threshold(_SIZE_THRESHOLD)
    stage.progress.stage("Cloning")
    features, inlined = plain.column("features"), plain.column("inlined")
    rng = np.random.default_rng(stage.seed)
    return cloning.clone(plain.names, features, inlined, stage.settings, rng)


def _keep_saved_policy(stage: Stage, saved: Policy | None, model: PolicyDirectory | None) -> None:
    """After a timeout. Fails if there is none, or if it lacks what the user now excludes."""
    remedy = "Raise --compilation_timeout, and repeat the command."
    if not saved:
        raise UserError(f"a module times out with {model}. {remedy}")
    folder, stored, scope = stage.output.policy, saved.exceptions, stage.scope
    new_files = set(scope.exclude_files) - set(stored.exclude_files)
    if new_files or set(scope.exclude_functions) - set(stored.exclude_functions):
        raise UserError(
            f"a module timed out, so the new exclusions are not in {folder}.\n  {remedy}"
        )
    stage.progress.say(
        f"A module timed out, so {folder} cannot be checked and stays as it is. {remedy}"
    )


def _save_policy(
    stage: Stage,
    baseline: Baseline,
    plain: PlainBuild,
    build: Build,
    model: Network | PolicyDirectory,
) -> None:
    scope, exceptions = baseline.scope, build.policy.exceptions
    sites = exceptions.sites
    if plain.is_complete:
        # An exception that matches no site changes nothing today, and might do harm later.
        sites = {key: sites[key] for key in np.unique(build.keys[build.has_key(sites)]).tolist()}
    exceptions = exceptions.replace(
        sites=sites,
        exclude_files=scope.exclude_files,
        exclude_functions=scope.exclude_functions,
        max_stack_growth=stage.max_stack_growth,
    )
    stage.output.policy.write(model, scope, exceptions, model_answers([build]))
