"""Turns features, which span five orders of magnitude, into the network's inputs.

Each feature becomes a staircase of ramps between knots k0 < k1 < ...:

    ramp_j(v) = clip((v - k_j) / (k_j+1 - k_j), 0, 1)

One weight can then express a sharp threshold, as the heuristic has, and values beyond those seen in
training saturate instead of extrapolating.
"""

import dataclasses
from collections.abc import Mapping

import numpy as np

from compiler_opt.policy.vocabulary import Vocabulary


def knots(quantiles: np.ndarray, spacing: float) -> np.ndarray:
    """Those of `quantiles` that are `spacing` apart on a scale that is logarithmic away from 0."""
    values = np.unique(np.round(quantiles))
    if len(values) < 2:
        return values
    # Costs come in steps of 5, counts in steps of 1.
    unit = 5 if np.mean(np.round(quantiles) % 5 == 0) > 0.9 and np.ptp(values) >= 5 else 1
    positions = np.arcsinh(values / unit)
    kept = [0]
    for index, position in enumerate(positions):
        if position - positions[kept[-1]] >= spacing:
            kept.append(index)
    return values[kept if len(kept) > 1 else [0, -1]]


@dataclasses.dataclass(frozen=True)
class Encoding:
    inputs: tuple[str, ...]
    # One entry per ramp.
    source: np.ndarray
    scale: np.ndarray
    offset: np.ndarray

    @classmethod
    def fit(cls, vocabulary: Vocabulary, spacing: Mapping[str, float]) -> "Encoding":
        """Encodes the features named in `spacing`."""
        inputs = tuple(name for name in spacing if name in vocabulary)
        edges = [knots(vocabulary[name], spacing[name]) for name in inputs]
        # A feature that never varied keeps one ramp, in case later modules vary it.
        edges = [edge if len(edge) > 1 else np.append(edge, edge + 1) for edge in edges]
        low = np.concatenate([edge[:-1] for edge in edges])
        width = np.concatenate([np.diff(edge) for edge in edges])
        source = np.repeat(np.arange(len(inputs)), [len(edge) - 1 for edge in edges])
        return cls(
            inputs, source, (1 / width).astype(np.float32), (-low / width).astype(np.float32)
        )

    def __call__(self, features: np.ndarray) -> np.ndarray:
        """`features` has `inputs` along its last axis."""
        ramps = features.astype(np.float32).take(self.source, axis=-1)
        ramps *= self.scale
        ramps += self.offset
        return np.minimum(np.maximum(ramps, 0, out=ramps), 1, out=ramps)

    def random_sites(self, count: int) -> np.ndarray:
        """Rows of `inputs`, in which each feature lies at either end of one of its ramps."""
        rng = np.random.default_rng(0)
        ends = np.round(np.stack([-self.offset, 1 - self.offset]) / self.scale).astype(np.int64)
        knots_by_input = (ends[:, self.source == each].ravel() for each in range(len(self.inputs)))
        return np.column_stack([rng.choice(each, count) for each in knots_by_input])
