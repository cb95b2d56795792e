"""One round of learning: PPO on the new labels, then cloning of the best decisions known."""

from collections.abc import Sequence

import numpy as np

from compiler_opt.learn.agents import Agents, Batches
from compiler_opt.learn.course import Course
from compiler_opt.learn.labels import Labels
from compiler_opt.learn.settings import E, Settings
from compiler_opt.policy.network import Network
from compiler_opt.policy.protocol import columns

_BATCH_SIZE = E("BATCH", 256)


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
    all_settings: Settings,
    rng: np.random.Generator,
) -> dict[str, float]:
    """Returns the losses. Sites without a label are held to the answers of `anchor`."""
    settings, ppo = all_settings.training, all_settings.ppo
    inputs = columns(anchor.inputs, names)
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
        batches = Batches(fresh.features[:, inputs][rows], fresh.inline[rows] == better, advantages)
        losses["ppo"] = agents.ppo(batches, agents.network().margins(names, fresh.features)[rows])

    if settings.cloning_steps and len(known):
        sites = [course.sites()[0] for course in courses]
        features = np.concatenate(sites)
        # Every program holds its own sites equally, whatever their number.
        hold = np.concatenate([np.full(len(each), 1 / len(each)) for each in sites])
        hold *= settings.anchor_weight * known.weight.sum() / hold.sum()
        answers = np.concatenate([known.inline, anchor.margins(names, features) > 0])
        features = np.concatenate([known.features, features])[:, inputs]
        # Drawing by the root of the weight shows light examples more often, and less loudly.
        roots = np.sqrt(np.concatenate([known.weight, hold]))
        shape = (settings.cloning_steps, _BATCH_SIZE)
        rows = rng.choice(len(roots), shape, p=roots / roots.sum())
        batches = Batches(features[rows], answers[rows], roots[rows] / roots[rows].mean())
        losses["cloning"] = agents.clone(batches, settings.cloning_learning_rate)
    return losses
