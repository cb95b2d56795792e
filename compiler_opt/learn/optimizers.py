"""Turns noisy gradients into directions to step in. Cloning and evolution strategies use them."""

from typing import NamedTuple

import numpy as np


class Moments(NamedTuple):
    """Running means of the gradient and of its square, and how many gradients they hold."""

    first: np.ndarray
    second: np.ndarray
    steps: int

    @classmethod
    def zero(cls, dimensions: int, dtype: type = float) -> "Moments":
        return cls(np.zeros(dimensions, dtype), np.zeros(dimensions, dtype), 0)

    def updated(self, gradient: np.ndarray, beta1: float, beta2: float) -> "Moments":
        """m = beta1 m + (1 - beta1) g, and v = beta2 v + (1 - beta2) g²."""
        assert gradient.shape == self.first.shape
        first = beta1 * self.first + (1 - beta1) * gradient
        return Moments(first, beta2 * self.second + (1 - beta2) * gradient**2, self.steps + 1)


def momentum(moments: Moments) -> np.ndarray:
    """The running mean m itself. With a decay of zero, it is plain gradient ascent."""
    return moments.first


def adam(moments: Moments, beta1: float, beta2: float, epsilon: float = 1e-8) -> np.ndarray:
    """(m / (1 - beta1^t)) / (sqrt(v / (1 - beta2^t)) + eps) (Kingma and Ba, arXiv:1412.6980)."""
    assert moments.steps
    mean = moments.first / (1 - beta1**moments.steps)
    return mean / (np.sqrt(moments.second / (1 - beta2**moments.steps)) + epsilon)
