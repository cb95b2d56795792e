"""Splits a time budget between training and tuning, by what is paying."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from compiler_opt.corpus.corpus import Corpus
from compiler_opt.learn.settings import Settings
from compiler_opt.learn.standing import Standing
from compiler_opt.rollout.baseline import MIN_BUILDS, Baseline, estimated_seconds
from compiler_opt.rollout.pool import Pool
from compiler_opt.rollout.watch import Budget, Observer
from compiler_opt.tune.tuner import Tuned, Tuner

# A policy lifts many sites at once, and so pays first. Tuning keeps all that it finds, and so pays
# longer. It gets at least the rest of the time.
_MAX_TRAINING_SHARE = 0.3
# Of what trials find, a round of tuning keeps about this part.
_KEPT_BY_TUNING = 0.5
_ROUNDS_COMPARED = 2
# Evaluating takes two builds, and some time for links and the page.
_EVALUATION_BUILDS = 2.2
_EVALUATION_SECONDS = 2


def training_pays(candidates: Sequence[Standing], found_per_trial: float) -> bool:
    """Whether the last rounds gained more than rounds of tuning would. Both are shares of size."""
    if len(candidates) <= _ROUNDS_COMPARED + 1:
        return True
    earlier = max(standing.gain for standing in candidates[:-_ROUNDS_COMPARED])
    latest = max(standing.gain for standing in candidates[-_ROUNDS_COMPARED:])
    return (latest - earlier) / _ROUNDS_COMPARED > _KEPT_BY_TUNING * found_per_trial


def shrink(
    pool: Pool,
    corpus: Corpus,
    output: Path,
    settings: Settings,
    seed: int,
    budget: Budget,
    observer: Observer,
) -> Tuned:
    """Leaves the tuned policy in `output`, and enough of `budget` to evaluate it."""
    build_estimate = estimated_seconds(corpus.modules) / pool.workers
    if budget.remaining() < MIN_BUILDS * build_estimate:
        observer.say(
            f"One build takes about {build_estimate:,.0f} s, so this run may take longer than its "
            f"budget and gain little. Give --time_budget={3 * MIN_BUILDS * build_estimate:.0f}."
        )
    time_to_train = _MAX_TRAINING_SHARE * budget.remaining()
    baseline = Baseline(pool, corpus, None, observer)
    model = None
    # A new model would void the exceptions of an earlier run, so that run's policy is tuned on.
    if not (output / "saved_policy").exists() and time_to_train > MIN_BUILDS * build_estimate:
        from compiler_opt.learn.trainer import Trainer

        def stop(trainer: Trainer) -> bool:
            found = max(course.recent_yield for course in trainer.courses)
            return not training_pays(trainer.candidates, found)

        # The policy is for this very program, so no module is held out.
        training = dataclasses.replace(settings.training, held_out_fraction=0)
        share = Budget(time_to_train)
        settings = dataclasses.replace(settings, training=training)
        Trainer(pool, output / "training", settings, seed, share, observer).run(baseline, stop)
        model = output / "training" / "saved_policy"
    build_seconds = sum(c.seconds for _, compiles in baseline.programs for c in compiles)
    evaluation = _EVALUATION_BUILDS * build_seconds / pool.workers + _EVALUATION_SECONDS
    rest = Budget(budget.remaining() - evaluation)
    return Tuner(pool, output, seed, rest, observer).run(baseline, model, settings)
