"""One stage from start to end: build plainly, train, search, and save each improvement."""

import collections
import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from compiler_opt.build import time_plan
from compiler_opt.build.baseline import build_baseline
from compiler_opt.build.build import Build
from compiler_opt.build.builder import Builder
from compiler_opt.build.runner import Compiled
from compiler_opt.clang import machine_code
from compiler_opt.errors import UserError
from compiler_opt.policy.directory import PolicyDirectory
from compiler_opt.policy.exceptions import Exceptions
from compiler_opt.policy.network import Network
from compiler_opt.policy.notes import Notes
from compiler_opt.policy.policy import Policy
from compiler_opt.search import kinds
from compiler_opt.search.hill_climbing import Search
from compiler_opt.tune import notes, training
from compiler_opt.tune.output import TuningState
from compiler_opt.tune.plain_build import PlainBuild
from compiler_opt.tune.stage import Stage
from compiler_opt.tune.start import Start, Starter, TimedOutWithPolicy

EARLIER_RUNS, BUNDLED = "earlier runs", "the bundled policy"


@dataclasses.dataclass(frozen=True)
class Tuned:
    plain: PlainBuild
    build: Build
    # Whether time ran out before the search could begin.
    out_of_time: bool = False
    # Whether the saved policy is that of `build`. After a timeout, an earlier one stays instead.
    is_saved: bool = True
    # The bytes that the search's start saves, and then each kind of change.
    saved: Mapping[str, int] = dataclasses.field(default_factory=dict)


def improvements(builder: Builder, stage: Stage) -> Iterator[Tuned]:
    """Yields the start, and then each smaller build, once its policy is saved."""
    output, features = stage.output, builder.toolchain.features
    saved = output.policy.load(features) if output.has_policy() else None
    state, model = output.state(), _users_model(stage, saved, features)
    time_to_train = training.time_to_train(stage, builder.workers)

    sample_time = stage.budget.part(time_plan.TUNING_SAMPLE_SHARE) if stage.may_sample else None
    baseline = build_baseline(builder, stage.corpus, stage.progress, sample_time, stage.scope)
    under_model: Sequence[Compiled] = ()
    if time_to_train:
        model, is_trained, under_model = training.train(builder, stage, baseline, time_to_train)
        state = dataclasses.replace(state, trained=is_trained)

    plain = PlainBuild(builder, stage, baseline, saved)
    try:
        start = Starter(builder, plain, stage).choose(saved, model, under_model)
    except TimedOutWithPolicy:
        _keep_saved_policy(stage, saved, model)
        yield Tuned(plain, plain.build, is_saved=False)
        return
    del under_model  # Its objects are soon outdated.
    if start.replaces_exceptions:
        state = TuningState(state.trained)  # What failed beside the old exceptions may pay now.
    if stage.start and not saved:
        state = dataclasses.replace(state, trained=start.build.policy.exceptions.use_model)

    yield from _search(builder, stage, plain, start, state)


def _search(
    builder: Builder, stage: Stage, plain: PlainBuild, start: Start, state: TuningState
) -> Iterator[Tuned]:
    proposers = kinds.proposers(builder, plain.build, plain.kinds)
    for proposer in proposers:
        proposer.restore(state.arrays)
    settings, seed = stage.settings.search, stage.seed
    search = Search(
        builder, start.build, plain.build, plain.guard, proposers, settings, seed, state.steps
    )
    build_seconds = time_plan.wall_seconds(plain.build.seconds, builder.workers)
    evaluation = time_plan.evaluation_seconds(build_seconds, bool(plain.objects))
    budget = stage.budget.part(reserve=stage.then_evaluate * evaluation)
    out_of_time = not search.is_exhausted and search.affordable_trials(budget) < 1

    # Those of the policy that the search goes on from.
    known = start.model.notes() if isinstance(start.model, PolicyDirectory) else Notes()

    def save_state() -> None:
        arrays = {name: each for one in proposers for name, each in one.to_arrays().items()}
        is_sample = plain.baseline.corpus.is_sample
        stage.output.write_state(TuningState(state.trained, is_sample, search.steps, arrays))

    def save(build: Build, model: Network | PolicyDirectory) -> Tuned:
        nonlocal known
        exceptions = _to_store(stage, plain, build)
        known = notes.updated(known, build, exceptions, search.last_saved)
        stage.output.policy.write(model, plain.baseline.scope, exceptions, known)
        save_state()
        stage.progress.gain(1 - build.size / plain.build.size)
        return Tuned(plain, build, out_of_time, saved=_saved_by_kind(plain, start, search))

    stage.progress.stage("Tuning")
    yield save(start.build, start.model)
    if out_of_time:
        needed = math.ceil(2 * time_plan.with_safety(build_seconds))
        stage.progress.say(f"No time is left for tuning, whose rounds take at least {needed} s.")
    for build in search.improvements(budget, stage.least_rate):
        yield save(build, stage.output.policy)
    save_state()


def _saved_by_kind(plain: PlainBuild, start: Start, search: Search) -> dict[str, int]:
    """They add up to the whole gain."""
    saved = collections.Counter({name: round(each) for name, each in search.saved.items()})
    at_start = EARLIER_RUNS if start.build.policy.exceptions.has_choices else kinds.INLINING
    if start.is_bundled and at_start == EARLIER_RUNS:
        at_start = BUNDLED
    saved[at_start] += plain.build.size - start.build.size
    [(largest, _)] = saved.most_common(1)
    saved[largest] += plain.build.size - search.build.size - saved.total()
    return {name: size for name, size in saved.items() if size}


def _users_model(
    stage: Stage, saved: Policy | None, features: Sequence[str]
) -> PolicyDirectory | None:
    """The policy that the user named, unless the saved one has already been tuned from it."""
    named = stage.start.load(features) if stage.start else None
    if named and saved and named.model != saved.model:
        raise UserError(
            f"{stage.output.policy} was tuned from another policy than {stage.start}.\n"
            "  Choose a new output folder, or leave out --policy_path to go on with it."
        )
    return None if saved else stage.start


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


def _choices_in_use(build: Build) -> dict[str, Any]:
    """The fields of `Exceptions`, with the pass numbers that spare the launcher a second run."""
    made = {each.module.name: each.choices for each in build.compiles if each.choices}
    stored = build.policy.exceptions
    return {
        "options": {name: each.options for name, each in made.items()},
        "pass_numbers": {n: " ".join(map(str, c.numbers)) for n, c in made.items() if c.numbers},
        "code_digests": {
            each.module.name: machine_code.digest(each.object)
            for each in build.compiles
            if each.choices.numbers
        },
        "skips": {key: stored.skips[key] for each in made.values() for key in each.skips},
        "orders": {key: stored.orders[key] for each in made.values() for key in each.orders},
        "model_modules": {
            **stored.model_modules,
            **{each.module.name: each.module.source for each in build.compiles if each.choices},
        },
    }


def _to_store(stage: Stage, plain: PlainBuild, build: Build) -> Exceptions:
    scope, sites = plain.baseline.scope, build.policy.exceptions.sites
    if plain.is_complete:
        # An exception that matches no site changes nothing today, and might do harm later.
        sites = {key: sites[key] for key in np.unique(build.keys[build.has_key(sites)]).tolist()}
    return build.policy.exceptions.replace(
        sites=sites,
        **_choices_in_use(build),
        exclude_files=scope.exclude_files,
        exclude_functions=scope.exclude_functions,
        max_stack_growth=stage.max_stack_growth,
    )
