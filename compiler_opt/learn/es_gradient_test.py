import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from compiler_opt.learn.es_gradient import antithetic_gradient, noise_scale

NOISE = np.array([[1.0, 0.0], [0.0, 2.0], [1.0, 1.0]])
DIFFERENCES = np.array([3.0, -4.0, 0.0])
SEEDS = st.integers(0, 1000)


def test_worked_gradients():
    assert antithetic_gradient(NOISE, DIFFERENCES) == pytest.approx([3 / 6, -8 / 6])
    assert antithetic_gradient(NOISE, DIFFERENCES, normalize=True) == pytest.approx([0.6, -1.6])
    assert antithetic_gradient(NOISE, DIFFERENCES, top=1) == pytest.approx([0, -4])


@pytest.mark.parametrize("pairs", [0, 3])
@pytest.mark.parametrize("normalize", [False, True])
def test_equal_rewards_and_no_rewards_give_zero(pairs, normalize):
    assert antithetic_gradient(NOISE[:pairs], np.zeros(pairs), normalize).tolist() == [0, 0]


@given(SEEDS)
def test_it_estimates_the_gradient_of_a_quadratic(seed):
    rng = np.random.default_rng(seed)
    x, noise = rng.uniform(-1, 1, 3), rng.normal(size=(20_000, 3))
    differences = ((x + 0.5 * noise) ** 2 - (x - 0.5 * noise) ** 2).sum(axis=1)
    assert antithetic_gradient(noise, differences) / 0.5 == pytest.approx(2 * x, abs=0.15)


@given(st.floats(1e-200, 1e200), st.integers(0, 4))
def test_normalizing_removes_the_scale_of_the_rewards(factor, top):
    scaled = antithetic_gradient(NOISE, factor * DIFFERENCES, True, top)
    assert scaled == pytest.approx(antithetic_gradient(NOISE, DIFFERENCES, True, top))


@given(SEEDS, st.floats(0.01, 0.45), st.floats(1e-3, 1e3))
def test_the_scale_flips_the_share_however_certain_the_policy(seed, share, certainty):
    rng = np.random.default_rng(seed)
    margins, shifts = certainty * rng.normal(size=200), rng.normal(size=(8, 200))
    shifts = noise_scale(margins, shifts, share) * np.r_[shifts, -shifts]
    assert np.mean((margins + shifts > 0) != (margins > 0)) == pytest.approx(share, abs=0.001)


def test_a_policy_without_margins_still_gets_noise():
    assert noise_scale(np.zeros(3), np.ones((2, 3)), 0.1) > 0
