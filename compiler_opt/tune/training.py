"""Trains a model for the program that is about to be tuned, for as long as that pays better."""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

from compiler_opt.build import time_plan
from compiler_opt.build.baseline import Baseline
from compiler_opt.build.builder import Builder
from compiler_opt.build.runner import Compiled
from compiler_opt.build.time_plan import Budget
from compiler_opt.learn.best_policy import NoWorkingPolicy
from compiler_opt.learn.evaluation import Evaluation
from compiler_opt.learn.training import Training, TrainingRun
from compiler_opt.learn.trial_learner import TrialLearner
from compiler_opt.policy.directory import PolicyDirectory
from compiler_opt.search.kinds import INLINING, LATE_RATE
from compiler_opt.tune import bundled
from compiler_opt.tune.stage import Stage

# Of what trials find, a step of tuning keeps about this part.
_KEPT_BY_TUNING = 0.5
_ROUNDS_COMPARED = 2


class Trained(NamedTuple):
    # None if no network builds the program. Tuning then starts from the heuristic itself.
    model: PolicyDirectory | None
    # Whether training had enough time on the whole program, so that later runs need not train.
    is_final: bool
    # The modules under that model.
    compiles: Sequence[Compiled] = ()


def time_to_train(stage: Stage, workers: int) -> Budget | None:
    """None if this stage does not train."""
    # A new model would void the exceptions of an earlier run, so that run's policy is tuned on.
    if not stage.may_train or INLINING not in stage.kinds or stage.output.state().trained:
        return None
    if stage.may_sample:
        return stage.budget.part(time_plan.SAMPLED_TRAINING_SHARE)
    budget = stage.budget.part(time_plan.TRAINING_SHARE)
    build_seconds = time_plan.estimated_build_seconds(stage.corpus.modules, workers)
    return budget if budget.seconds > time_plan.seconds_to_learn(build_seconds) else None


def training_pays(candidates: Sequence[Evaluation], found_per_trial: float, trials: int) -> bool:
    """Whether the last rounds gained more than steps of tuning would. Both are shares of size.

    A round has `trials`, and the build that measures the network.
    """
    if len(candidates) <= _ROUNDS_COMPARED + 1:
        return True
    earlier = max(each.gain for each in candidates[:-_ROUNDS_COMPARED])
    latest = max(each.gain for each in candidates[-_ROUNDS_COMPARED:])
    by_tuning = max(_KEPT_BY_TUNING * found_per_trial, (trials + 1) * LATE_RATE)
    return (latest - earlier) / _ROUNDS_COMPARED > by_tuning


def train(builder: Builder, stage: Stage, baseline: Baseline, budget: Budget) -> Trained:
    if not baseline.has_decisions:
        return Trained(None, is_final=False)
    # The model is for this very program, so no module is held out. PPO would need TensorFlow.
    settings = dataclasses.replace(
        stage.settings,
        training=dataclasses.replace(stage.settings.training, held_out_fraction=0),
        ppo=dataclasses.replace(stage.settings.ppo, steps=0),
    )
    guess = bundled.network_for(each.module for each in baseline.compiles if each.decisions)
    root = stage.output.training
    run = TrainingRun(root, settings, stage.seed, budget, stage.progress, True, guess)
    learner, is_sample = TrialLearner(builder, settings, stage.seed), baseline.corpus.is_sample
    with Training(builder, baseline, learner, run) as training:
        training.start()
        for _ in training.rounds():
            # Only the model reaches the modules outside a sample, so there it always pays.
            found = (training.best.candidates, learner.recent_yield)
            if not is_sample and not training_pays(*found, settings.training.trials_per_round):
                break
        try:
            training.finish()
        except NoWorkingPolicy:
            return Trained(None, is_final=True)
    enough = min(_ROUNDS_COMPARED + 1, settings.training.rounds or math.inf)
    is_final = learner.checkpoint.round >= enough and not is_sample
    compiles = [each for build in training.best_builds for each in build.compiles]
    return Trained(training.best.directory, is_final, compiles)
