"""Shapley values by permutation sampling."""

from collections.abc import Callable

import numpy as np

# Maps rows of features to one number each.
Predictor = Callable[[np.ndarray], np.ndarray]


def shapley_values(
    model: Predictor, example: np.ndarray, pairs: int, rng: np.random.Generator
) -> np.ndarray:
    """Each feature's share of model(example) - model(0).

    Features go from zero to their value one at a time, in `pairs` random orders and their reverses:

        value[i] = mean over orders of model(those before i, and i) - model(those before i)

    The steps of one order add up to the whole difference, so the shares do too, for any `pairs`.
    """
    assert example.ndim == 1 and pairs > 0
    active = np.flatnonzero(example)
    count = len(active)
    turns = rng.random((pairs, count)).argsort(axis=1)
    turns = np.concatenate([turns, count - 1 - turns])
    rows = np.zeros((len(turns), count + 1, len(example)), example.dtype)
    rows[..., active] = example[active] * (turns[:, None, :] < np.arange(count + 1)[:, None])
    steps = np.diff(model(rows.reshape(-1, len(example))).reshape(len(turns), -1).astype(float))
    values = np.zeros(len(example))
    values[active] = np.take_along_axis(steps, turns, axis=1).mean(axis=0)
    return values
