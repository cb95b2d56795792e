"""Fits a network to given answers, in NumPy: the heuristic's, a trace's, or the best found."""

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from compiler_opt.clang.channel import DEFAULT
from compiler_opt.errors import UserError
from compiler_opt.learn import optimizers
from compiler_opt.policy import vocabulary
from compiler_opt.policy.encoding import Encoding
from compiler_opt.policy.model import columns
from compiler_opt.policy.network import Network
from compiler_opt.settings import NetworkSettings, Settings

# About 130 kB of weights, since a team commits them.
_LAYERS = (128, 48)
_SPACING = 0.35
# If the network sees these at all, coarse ramps keep it from recognizing single files.
_COARSE_SPACING = {"node_count": 1.0, "edge_count": 1.0}
_BETAS = (0.9, 0.999)
# Added to each gradient, so that Adam's moments do not decay into slow denormal numbers.
_TINY = np.float32(1e-15)
_PASSES = 5
_MAX_STEPS_PER_PASS = 500
_MAX_SITES_PER_REVIEW = 100_000


@dataclasses.dataclass(frozen=True)
class Batches:
    """`features` is a table of the network's inputs. The others have the shape [steps, batch]."""

    features: np.ndarray
    rows: np.ndarray
    # The right answer at each example, and how much it matters.
    answers: np.ndarray
    weights: np.ndarray


def cross_entropy(
    weights: Sequence[np.ndarray],
    ramps: np.ndarray,
    answers: np.ndarray,
    importance: np.ndarray,
    dropout: Sequence[np.ndarray] = (),
) -> tuple[float, list[np.ndarray]]:
    """The loss, and its gradient for each of `weights`.

        loss = mean(importance * log(1 + exp(-margin if answer else margin)))

    `dropout` has a factor for each example and unit of the first hidden layers.
    """
    assert answers.shape == importance.shape == ramps.shape[:1]
    inputs, gates = [ramps], []
    for layer in range(0, len(weights) - 2, 2):
        values = inputs[-1] @ weights[layer] + weights[layer + 1]
        gates.append(
            values > 0 if layer // 2 >= len(dropout) else (values > 0) * dropout[layer // 2]
        )
        inputs.append(values * gates[-1])
    margins = (inputs[-1] @ weights[-2] + weights[-1])[:, 0]
    loss = float(np.mean(importance * np.logaddexp(0, np.where(answers, -margins, margins))))

    probabilities = (1 + np.tanh(margins / 2)) / 2
    error = ((probabilities - answers) * importance / len(answers))[:, None].astype(ramps.dtype)
    gradients: list[np.ndarray] = []
    for layer in reversed(range(len(inputs))):
        gradients[:0] = [inputs[layer].T @ error, error.sum(axis=0)]
        if layer:
            error = (error @ weights[2 * layer].T) * gates[layer - 1]
    return loss, gradients


class Cloner:
    """Gradient descent on `cross_entropy`. Adam's moments last from one call to the next."""

    def __init__(self, settings: Settings, rng: np.random.Generator) -> None:
        self._settings = settings.cloning
        self._dropout = settings.network.dropout or ()
        self._rng = rng
        self._moments: optimizers.Moments | None = None

    @np.errstate(all="ignore")  # An overflow is reported once, at the end.
    def fit(self, network: Network, batches: Batches, rate: float) -> tuple[Network, float]:
        """Takes a step per batch. Returns the new network, and the mean loss."""
        flat = np.concatenate([array.ravel() for array in network.weights])
        pieces = np.split(flat, np.cumsum([array.size for array in network.weights[:-1]]))
        weights = tuple(p.reshape(a.shape) for p, a in zip(pieces, network.weights, strict=True))
        moments = self._moments or optimizers.Moments.zero(len(flat), np.float32)
        steps, total = len(batches.rows), 0.0
        for step, rows in enumerate(batches.rows):
            ramps = network.encoding(batches.features[rows])
            dropout = list(self._dropout_factors(network, len(rows)))
            loss, gradients = cross_entropy(
                weights, ramps, batches.answers[step], batches.weights[step], dropout
            )
            gradient = np.concatenate([self._clipped(each).ravel() for each in gradients]) + _TINY
            moments = moments.updated(gradient, *_BETAS)
            # The rate falls to zero, so that the result is not the last batch's noise.
            direction = optimizers.adam(moments, *_BETAS, self._settings.adam_epsilon)
            flat -= rate * (1 - step / steps) * direction
            total += loss
        if not np.isfinite(flat).all():
            raise UserError("the network's weights overflowed. Lower the learning rate.")
        self._moments = moments
        return Network(network.encoding, weights), total / steps

    def _dropout_factors(self, network: Network, examples: int) -> Iterator[np.ndarray]:
        for width, rate in zip(network.layers, self._dropout, strict=False):
            is_kept = self._rng.random((examples, width), np.float32) >= rate
            yield is_kept * np.float32(1 / (1 - rate))

    def _clipped(self, gradient: np.ndarray) -> np.ndarray:
        limit = self._settings.gradient_clipping
        return (
            gradient * (limit / max(limit, float(np.linalg.norm(gradient)))) if limit else gradient
        )


class CloningPass(NamedTuple):
    network: Network
    # The steps so far, their latest loss, and the share of the answers that the network repeats.
    steps: int
    loss: float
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


def passes(
    names: Sequence[str],
    features: np.ndarray,
    answers: np.ndarray,
    settings: Settings,
    rng: np.random.Generator,
) -> Iterator[CloningPass]:
    """Trains a new network to give `answers`, in passes. The caller may stop after any.

    One wrong answer on a large callee costs more than a thousand right ones earn, so each pass
    draws a quarter of its examples from the sites that the last one was least sure of.
    """
    network, cloner = new_network(names, features, settings.network, rng), Cloner(settings, rng)
    inputs, cloning = features[:, columns(network.inputs, names)], settings.cloning
    count = max(_PASSES, -(-cloning.steps // _MAX_STEPS_PER_PASS))
    steps, batch = -(-cloning.steps // count), cloning.batch_size * cloning.sequence_length
    hard = None
    for number in range(count):
        rows = rng.integers(len(answers), size=(steps, batch))
        if hard is not None:
            rows[:, : batch // 4] = rng.choice(hard, (steps, batch // 4))
        batches = Batches(inputs, rows, answers[rows], np.ones(rows.shape))
        network, loss = cloner.fit(network, batches, cloning.learning_rate * (1 - number / count))
        reviewed = rng.permutation(len(answers))[:_MAX_SITES_PER_REVIEW]
        margins = network.margins(names, features[reviewed])
        sureness = np.where(answers[reviewed], margins, -margins)
        hard = reviewed[np.argsort(sureness)[: len(reviewed) // 100 + 1]]
        yield CloningPass(network, (number + 1) * steps, loss, float(np.mean(sureness > 0)))


def clone(
    names: Sequence[str],
    features: np.ndarray,
    answers: np.ndarray,
    settings: Settings,
    rng: np.random.Generator,
) -> Network:
    *_, last = passes(names, features, answers, settings, rng)
    return last.network
