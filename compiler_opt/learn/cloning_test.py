import dataclasses

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from compiler_opt.errors import UserError
from compiler_opt.learn import cloning
from compiler_opt.settings import CloningSettings, NetworkSettings, Settings

NAMES = ["cost_estimate", "callee_users"]
SITES = np.random.default_rng(0).integers(-9, 9, (500, 2))
ANSWERS = (SITES[:, 0] < 0) | (SITES[:, 1] == 2)


def clone(seed=0, **fields):
    settings = Settings(
        NetworkSettings((32, 16), None), CloningSettings(**{"steps": 600, **fields})
    )
    return cloning.clone(NAMES, SITES, ANSWERS, settings, np.random.default_rng(seed))


def test_at_a_margin_of_zero_the_loss_is_the_logarithm_of_two():
    weights, ramps = [np.zeros((1, 1)), np.zeros(1)], np.array([[1.0], [0.0]])
    loss, (kernel, bias) = cloning.cross_entropy(
        weights, ramps, ANSWERS[:2] | True, np.array([3, 1])
    )
    assert loss == pytest.approx(2 * np.log(2))
    assert (kernel.item(), bias.item()) == (-0.75, -1)


@given(st.integers(0, 2**32), st.lists(st.integers(1, 4), max_size=3), st.integers(0, 3))
def test_the_gradient_is_the_slope_of_the_loss(seed, layers, with_dropout):
    rng, widths = np.random.default_rng(seed), [3, *layers, 1]
    shapes = [s for n in range(len(layers) + 1) for s in (widths[n : n + 2], widths[n + 1])]
    weights, direction = ([rng.normal(size=shape) for shape in shapes] for _ in range(2))
    dropout = [2.0 * rng.integers(2, size=(5, width)) for width in layers[:with_dropout]]
    batch = (rng.random((5, 3)), rng.random(5) < 0.5, rng.random(5), dropout)

    def loss(step):
        moved = [array + step * way for array, way in zip(weights, direction, strict=True)]
        return cloning.cross_entropy(moved, *batch)[0]

    gradients = cloning.cross_entropy(weights, *batch)[1]
    slope = sum(np.vdot(each, way) for each, way in zip(gradients, direction, strict=True))
    assert slope == pytest.approx((loss(1e-7) - loss(-1e-7)) / 2e-7, abs=1e-5)


@pytest.mark.parametrize("clipping", [None, 0.01])
def test_a_clone_repeats_the_answers(clipping):
    assert ((clone(gradient_clipping=clipping).margins(NAMES, SITES) > 0) == ANSWERS).mean() > 0.98


def test_a_seed_repeats_a_clone():
    assert clone(1, steps=5) == clone(1, steps=5) != clone(2, steps=5)


def test_weights_that_overflow_are_an_error():
    with pytest.raises(UserError, match="Lower the learning rate"):
        clone(steps=50, learning_rate=1e30)


def test_a_misspelt_feature_to_ignore_is_refused():
    settings = dataclasses.replace(NetworkSettings(), ignored_features=("calee_users",))
    with pytest.raises(UserError, match="calee_users, which is not a feature"):
        cloning.new_network(NAMES, SITES, settings, np.random.default_rng(1))
