"""The few directions in which evolution strategies change a network.

A build gives one number, so the builds that a gradient needs grow with its dimension, and a network
has some 60,000 weights. The search is therefore over a term that is added to the margin:

    margin(x) = start's margin(x) + position · (ramps(x) @ kernel + bias)

The first direction moves all margins alike. The others are the principal components of the ramps
over real call sites, each scaled to unit variance: the main ways in which call sites differ.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np

from compiler_opt.policy.model import columns
from compiler_opt.policy.network import Network

# A component with less variance than this is rounding noise.
_MIN_VARIANCE = 1e-6
# The first direction is longer than the others, because every later step depends on its balance.
_SHIFT = 2.0


@dataclasses.dataclass(frozen=True)
class Subspace:
    start: Network
    # [ramps, directions] and [directions].
    kernel: np.ndarray
    bias: np.ndarray

    @classmethod
    def fit(
        cls, start: Network, names: Sequence[str], sites: np.ndarray, dimensions: int
    ) -> "Subspace":
        """It has fewer than `dimensions` if `sites` differ in fewer ways."""
        ramps = _ramps(start, names, sites).astype(np.float64)
        mean = ramps.mean(axis=0)
        variances, components = np.linalg.eigh((ramps - mean).T @ (ramps - mean) / len(ramps))
        kept = np.flatnonzero(variances > _MIN_VARIANCE)[::-1][: dimensions - 1]
        kernel = components[:, kept] / np.sqrt(variances[kept])
        return cls(start, np.c_[np.zeros(len(mean)), kernel], np.r_[_SHIFT, -mean @ kernel])

    @property
    def dimensions(self) -> int:
        return len(self.bias)

    def effects(self, names: Sequence[str], sites: np.ndarray) -> np.ndarray:
        """What one unit along each direction adds to each site's margin: [sites, directions]."""
        return _ramps(self.start, names, sites) @ self.kernel + self.bias

    def network(self, position: np.ndarray) -> Network:
        """An ordinary network: two more units per layer carry the term z, as relu(z) - relu(-z)."""
        if not position.any():
            return self.start
        kernel, bias = self.kernel @ position, self.bias @ position
        weights = []
        for index in range(0, len(self.start.weights), 2):
            own_kernel, own_bias = self.start.weights[index : index + 2]
            if index:
                own_kernel = np.pad(own_kernel, ((0, 2), (0, 0)))
                kernel, bias = np.r_[np.zeros(len(own_kernel) - 2), 1, -1], 0
            if index + 2 < len(self.start.weights):
                weights += [np.c_[own_kernel, kernel, -kernel], np.r_[own_bias, bias, -bias]]
            else:
                weights += [own_kernel + kernel[:, None], own_bias + bias]
        return Network(self.start.encoding, tuple(array.astype(np.float32) for array in weights))


def _ramps(network: Network, names: Sequence[str], sites: np.ndarray) -> np.ndarray:
    return network.encoding(sites[:, columns(network.inputs, names)])
