import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from compiler_opt.learn.optimizers import Moments, adam, momentum


def after(gradients, beta1, beta2):
    moments = Moments.zero(1)
    for gradient in gradients:
        moments = moments.updated(np.array([gradient]), beta1, beta2)
    return moments


def test_worked_steps():
    moments = after([4, -2], 0.5, 0.75)
    assert (moments.first, moments.second) == ([0], [4])
    moments = after([4, 2], 0.5, 0.75)
    assert momentum(moments) == [2]
    assert adam(moments, 0.5, 0.75) == pytest.approx([(2 / 0.75) / (4 / 0.4375) ** 0.5])
    assert momentum(after([4, 2], 0, 0.75)) == [2]


@given(st.floats(1e-3, 1e6), st.integers(1, 30), st.floats(0, 0.99), st.floats(0, 0.999))
def test_adam_follows_a_steady_gradient_at_unit_speed(size, steps, beta1, beta2):
    moments = after([-size] * steps, beta1, beta2)
    assert adam(moments, beta1, beta2) == pytest.approx([-1], rel=1e-4)


def test_adam_is_finite_in_a_direction_without_a_gradient():
    assert adam(after([0], 0.9, 0.999), 0.9, 0.999) == [0]
