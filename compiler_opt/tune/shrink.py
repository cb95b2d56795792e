"""Splits a time budget between training and tuning, by what is paying."""

import dataclasses
import math
from collections.abc import Sequence
from pathlib import Path

from compiler_opt.build.baseline import MIN_BUILDS, Baseline, estimated_seconds
from compiler_opt.build.executor import Executor
from compiler_opt.build.progress import Budget
from compiler_opt.learn.evaluation import Evaluation
from compiler_opt.learn.settings import Settings
from compiler_opt.tune import state
from compiler_opt.tune.stage import Stage, Unscored
from compiler_opt.tune.tuner import Tuned, Tuner

# A policy lifts many sites at once, and so pays first. Tuning keeps all that it finds, and so pays
# longer. It gets at least the rest of the time.
_MAX_TRAINING_SHARE = 0.5
# Only the model reaches the modules outside a sample.
_SAMPLED_TRAINING_SHARE = 0.65
# Of what trials find, a round of tuning keeps about this part.
_KEPT_BY_TUNING = 0.5
_ROUNDS_COMPARED = 2
# Evaluating takes a build, and some time for links and the page. Tuning has made the plain one.
_EVALUATION_BUILDS = 1.3
_EVALUATION_SECONDS = 2


def training_pays(candidates: Sequence[Evaluation], found_per_trial: float) -> bool:
    """Whether the last rounds gained more than rounds of tuning would. Both are shares of size."""
    if len(candidates) <= _ROUNDS_COMPARED + 1:
        return True
    earlier = max(standing.gain for standing in candidates[:-_ROUNDS_COMPARED])
    latest = max(standing.gain for standing in candidates[-_ROUNDS_COMPARED:])
    return (latest - earlier) / _ROUNDS_COMPARED > _KEPT_BY_TUNING * found_per_trial


def shrink(pool: Executor, stage: Stage, settings: Settings, seed: int) -> Tuned:
    """Leaves the tuned policy in `stage.output`."""
    baseline = stage.baseline(pool)
    share = _SAMPLED_TRAINING_SHARE if stage.may_sample else _MAX_TRAINING_SHARE
    time_to_train = Budget(share * stage.budget.remaining())
    build_estimate = pool.wall_seconds(estimated_seconds([each]) for each in stage.corpus.modules)
    affordable = stage.may_sample or time_to_train.seconds > MIN_BUILDS * build_estimate
    model, trained = None, None
    # A new model would void the exceptions of an earlier run, so that run's policy is tuned on.
    if affordable and stage.may_train and not state.is_trained(stage.output):
        model, trained = _train(pool, stage, baseline, settings, seed, time_to_train)
    measured = [each.seconds for each in baseline.compiles]
    builds = _EVALUATION_BUILDS + stage.sampled(baseline)
    evaluation = builds * pool.wall_seconds(measured) + _EVALUATION_SECONDS
    rest = Budget(stage.budget.remaining() - stage.then_evaluate * evaluation)
    tuner = Tuner(pool, dataclasses.replace(stage, budget=rest), seed)
    return tuner.run(baseline, model, settings, trained)


def _train(
    pool: Executor, stage: Stage, baseline: Baseline, settings: Settings, seed: int, budget: Budget
) -> tuple[Path | None, bool]:
    """The model, and whether training had enough time on the whole program."""
    from compiler_opt.learn.best_policy import NoWorkingPolicy
    from compiler_opt.learn.trainer import Trainer

    if not baseline.has_decisions:
        return None, False
    reported = 0.0

    def stop(trainer: Trainer) -> bool:
        nonlocal reported
        if not trainer.candidates:
            return True
        # The trainer's own gain is a mean over programs, where tuning's is of their total.
        programs = trainer.best.programs
        gain = 1 - sum(p.policy_bytes for p in programs) / sum(p.baseline_bytes for p in programs)
        if gain > reported:
            stage.observer.gain(reported := gain)
        found = max(course.recent_yield for course in trainer.courses)
        return not stage.sampled(baseline) and not training_pays(trainer.candidates, found)

    # The policy is for this very program, so no module is held out.
    training = dataclasses.replace(settings.training, held_out_fraction=0)
    settings = dataclasses.replace(settings, training=training)
    root = stage.output / "training"
    trainer = Trainer(pool, root, settings, seed, budget, Unscored(stage.observer))
    try:
        trainer.run(baseline, stop)
    except NoWorkingPolicy:
        return None, True  # Tuning starts from the heuristic itself.
    enough = min(_ROUNDS_COMPARED + 1, training.rounds or math.inf)
    return root / "saved_policy", trainer.rounds >= enough and not stage.sampled(baseline)
