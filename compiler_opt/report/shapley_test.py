import hypothesis
import numpy as np
import pytest
from hypothesis import strategies as st

from compiler_opt.report.shapley import shapley_values


def test_a_product_is_shared_and_a_sum_is_not():
    def model(rows):
        return 7 + rows[:, 0] * rows[:, 1] + 5 * rows[:, 2]

    values = shapley_values(model, np.array([2, 3, 4, 9]), 1, np.random.default_rng(0))
    assert values.tolist() == [3, 3, 20, 0]


def test_sampling_converges_on_the_exact_values():
    # The glove game: one left glove and two right ones.
    def model(rows):
        return np.minimum(rows[:, 0], rows[:, 1] + rows[:, 2])

    values = shapley_values(model, np.ones(3, int), 2000, np.random.default_rng(0))
    assert values == pytest.approx([2 / 3, 1 / 6, 1 / 6], abs=0.02)


@hypothesis.given(
    st.lists(st.integers(-9, 9), min_size=1, max_size=12), st.integers(1, 5), st.integers(0, 99)
)
def test_values_sum_to_the_output_less_the_expected_value(features, pairs, seed):
    rng, example = np.random.default_rng(seed), np.array(features)
    weights = rng.normal(size=(len(example), 4))

    def model(rows):
        return np.cos(rows @ weights).prod(axis=1)

    output, expected = model(np.stack([example, 0 * example]))
    assert shapley_values(model, example, pairs, rng).sum() == pytest.approx(output - expected)
