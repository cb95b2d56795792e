"""One round of learning: PPO on the new labels, then cloning of the best decisions known."""

from collections.abc import Sequence

import numpy as np

from compiler_opt.learn.agents import Agents, Batches
from compiler_opt.learn.course import Course
from compiler_opt.learn.labels import Labels
from compiler_opt.learn.settings import Settings
from compiler_opt.policy import sites
from compiler_opt.policy.network import Network
from compiler_opt.policy.protocol import columns
from compiler_opt.policy.sites import KeyLevel

# A label that confirms the anchor counts this much more than one that leaves it. Unseen code has
# more to lose from a wrong change than to gain from a right one.
_CAUTION = 1.5
# The fewest and most cloning steps in a round.
_STEPS = (300, 2000)
_BATCH_SIZE = 256


def emphasis(baseline_bytes: int, gain: float) -> float:
    """What a byte of one program's labels counts for.

    Large programs get fewer trials per byte, so the square root balances programs where the size
    itself would overshoot. A program that the policy harms counts up to five times more.
    """
    return baseline_bytes**-0.5 * (1 + min(4.0, max(0.0, -gain) * 400))


def update(
    agents: Agents,
    anchor: Network,
    courses: Sequence[Course],
    names: Sequence[str],
    settings: Settings,
    rng: np.random.Generator,
) -> dict[str, float]:
    """Returns the losses. Sites without a label are held to the answers of `anchor`."""
    training, ppo = settings.training, settings.ppo
    inputs = columns(agents.network().inputs, names)
    weights = [emphasis(course.baseline.whole, course.gain) for course in courses]
    fresh = Labels.join([c.fresh.scaled(w) for c, w in zip(courses, weights, strict=True)])
    known = Labels.join([c.labels.scaled(w) for c, w in zip(courses, weights, strict=True)])
    for course in courses:
        course.fresh = course.fresh[:0]
    losses = {}

    if ppo.steps and len(fresh):
        # Each label is a pair of builds: its answer has the advantage +w, the other answer -w.
        rows = rng.integers(len(fresh), size=(ppo.steps, ppo.batch_size * ppo.sequence_length))
        better = rng.random(rows.shape) < 0.5
        advantages = np.where(better, fresh.weight[rows], -fresh.weight[rows])
        batches = Batches(fresh.features[:, inputs], rows, fresh.inline[rows] == better, advantages)
        losses["ppo"] = agents.ppo(batches, agents.network().margins(names, fresh.features)[rows])

    if training.cloning_steps_per_label and len(known):
        known = known.scaled(
            np.where(known.inline == (anchor.margins(names, known.features) > 0), _CAUTION, 1)
        )
        held = [
            _imputed(course, anchor, names).scaled(weight * training.anchor_weight)
            for course, weight in zip(courses, weights, strict=True)
        ]
        examples = Labels.join([known, *held])
        features, answers = examples.features[:, inputs].astype(np.float32), examples.inline
        # Drawing by the root of the weight shows light examples more often, and less loudly.
        roots = np.sqrt(examples.weight)
        shape = (int(np.clip(training.cloning_steps_per_label * len(fresh), *_STEPS)), _BATCH_SIZE)
        rows = rng.choice(len(roots), shape, p=roots / roots.sum())
        batches = Batches(features, rows, answers[rows], roots[rows] / roots[rows].mean())
        losses["cloning"] = agents.clone(batches, training.cloning_learning_rate)
    return losses


def _imputed(course: Course, anchor: Network, names: Sequence[str]) -> Labels:
    """Guesses for the sites that no trial has shown to need another answer than the anchor's.

    Trials go to promising sites, so their labels alone would make changes look safe. Each other
    site counts with what a wrong answer would cost by clang's estimate: two cost units a byte.
    """
    features, stands_for = course.distinct_sites()
    answers = anchor.margins(names, features) > 0
    known = course.labels
    deviating = known.features[known.inline != (anchor.margins(names, known.features) > 0)]
    keys, proven = (sites.keys(names, each)[:, KeyLevel.SITE] for each in (features, deviating))
    cost = features[:, names.index("cost_estimate")]
    stake = np.where(answers, np.clip(-cost, 5, 40), np.clip(cost, 5, 1000)) / 2
    return Labels(features, answers, stake * stands_for, keys)[~np.isin(keys, proven)]
