"""Fits a new network to given answers: the heuristic's, a trace's or another policy's."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from compiler_opt.clang.channel import DEFAULT
from compiler_opt.errors import UserError
from compiler_opt.learn.agents import Agents, Batches
from compiler_opt.learn.settings import CloningSettings, NetworkSettings, Settings
from compiler_opt.policy import vocabulary
from compiler_opt.policy.encoding import Encoding
from compiler_opt.policy.network import Network
from compiler_opt.policy.protocol import columns

_LAYERS = (256, 96)
_SPACING = 0.35
# If the network sees these at all, coarse ramps keep it from recognizing single files.
_COARSE_SPACING = {"node_count": 1.0, "edge_count": 1.0}
_STAGES = 5
# Clang's inlining threshold at -Oz.
_SIZE_THRESHOLD = 5
_MAX_STEPS_PER_CALL = 500
_MAX_SITES_PER_REVIEW = 100_000


class Stage(NamedTuple):
    step: int
    loss: float
    # The share of the answers that the network repeats.
    agreement: float


def new_network(
    names: Sequence[str], features: np.ndarray, settings: NetworkSettings, rng: np.random.Generator
) -> Network:
    if unknown := set(settings.ignored_features) - {*names, *NetworkSettings.ignored_features}:
        raise UserError(
            f"NetworkSettings.ignored_features has {min(unknown)}, which is not a feature.\n"
            f"  Choose from: {', '.join(names)}."
        )
    if settings.quantile_file_dir:
        quantiles = vocabulary.read(Path(settings.quantile_file_dir))
    else:
        quantiles = vocabulary.from_features(names, features)
    spacing = {
        name: _COARSE_SPACING.get(name, _SPACING)
        for name in names
        if name in quantiles and name not in (DEFAULT, *settings.ignored_features)
    }
    if not spacing:
        raise UserError(
            "no feature is left for the network: check the vocabulary and ignored_features"
        )
    return Network.random(Encoding.fit(quantiles, spacing), settings.layers or _LAYERS, rng)


def clone(
    agents: Agents,
    names: Sequence[str],
    features: np.ndarray,
    answers: np.ndarray,
    settings: CloningSettings,
    rng: np.random.Generator,
) -> Iterator[Stage]:
    """Trains in stages, as the result is iterated.

    One wrong answer on a large callee costs more than a thousand right ones earn, so each stage
    draws a quarter of its examples from the sites that the last one was least sure of.
    """
    inputs = features[:, columns(agents.network().inputs, names)]
    stages = max(_STAGES, -(-settings.steps // _MAX_STEPS_PER_CALL))
    shape = (-(-settings.steps // stages), settings.batch_size * settings.sequence_length)
    hard = None
    for stage in range(stages):
        rows = rng.integers(len(answers), size=shape)
        if hard is not None:
            rows[:, : shape[1] // 4] = rng.choice(hard, (shape[0], shape[1] // 4))
        batches = Batches(inputs, rows, answers[rows], np.ones(shape))
        loss = agents.clone(batches, settings.learning_rate * (1 - stage / stages))
        reviewed = rng.permutation(len(answers))[:_MAX_SITES_PER_REVIEW]
        margins = agents.network().margins(names, features[reviewed])
        sureness = np.where(answers[reviewed], margins, -margins)
        hard = reviewed[np.argsort(sureness)[: len(reviewed) // 100 + 1]]
        yield Stage((stage + 1) * shape[0], loss, float(np.mean(sureness > 0)))


def threshold_examples(names: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """Features and answers for where there are no call sites to clone: inline what is free."""
    costs = np.arange(-100, 100, 5, dtype=np.int32)
    return np.outer(costs, np.array(names) == "cost_estimate"), costs < _SIZE_THRESHOLD


def cloned(
    names: Sequence[str],
    features: np.ndarray,
    answers: np.ndarray,
    settings: Settings,
    rng: np.random.Generator,
) -> Agents:
    agents = Agents(new_network(names, features, settings.network, rng), settings)
    list(clone(agents, names, features, answers, settings.cloning, rng))
    return agents
