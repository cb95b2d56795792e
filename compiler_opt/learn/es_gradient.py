"""The gradient of evolution strategies, from rewards alone, and how much noise to find it with."""

import numpy as np


def antithetic_gradient(
    noise: np.ndarray, differences: np.ndarray, normalize: bool = False, top: int = 0
) -> np.ndarray:
    """The Monte Carlo gradient of the smoothed reward R (Salimans et al. 2017, arXiv:1703.03864).

    For N rows e_i of standard normal `noise`, and `differences` d_i = R(x + s e_i) - R(x - s e_i):

        g = sum(d_i e_i) / 2N           the gradient, per s of distance
        g = sum(d_i e_i) / |d|          with `normalize`: unit variance if the rewards are noise

    With `top`, only that many pairs count: those with the largest |d_i|. Without a difference,
    the gradient is zero.
    """
    assert noise.ndim == 2 and differences.shape == noise.shape[:1]
    if not differences.any():
        return np.zeros(noise.shape[1])
    kept = np.argsort(-np.abs(differences), kind="stable")[: top or None]
    divisor = np.hypot.reduce(np.abs(differences[kept])) if normalize else 2 * len(kept)
    return (differences[kept] / divisor) @ noise[kept]


def noise_scale(margins: np.ndarray, shifts: np.ndarray, share: float) -> float:
    """The s at which `margins` + s `shifts` and `margins` - s `shifts` flip `share` of the signs.

    `shifts` has a row per perturbation. A site flips in one half of a pair once s exceeds
    |margin / shift|, so s is that ratio's quantile at twice the share.
    """
    assert shifts.shape[1:] == margins.shape and 0 < share <= 0.5
    ratios = np.abs(margins) / np.maximum(np.abs(shifts), 1e-9)
    # Margins of zero flip at any scale.
    return float(np.quantile(ratios, 2 * share)) or 1.0
