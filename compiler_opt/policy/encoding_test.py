import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from compiler_opt.policy.encoding import Encoding, knots

VALUES = st.lists(st.integers(-20_000, 20_000), min_size=1, max_size=50)


def test_ramps_between_knots():
    encoding = Encoding.fit({"cost": np.array([0, 10, 30])}, {"cost": 0.3})
    ramps = encoding(np.array([[-5], [5], [10], [20], [99]]))
    np.testing.assert_allclose(ramps, [[0, 0], [0.5, 0], [1, 0], [1, 0.5], [1, 1]], atol=1e-6)


def test_knots_are_dense_near_zero_and_sparse_far_from_it():
    found = knots(np.arange(-100, 2000, 5), 0.35).tolist()
    assert {0, 5} <= set(found) and len(found) < 30


@given(VALUES, VALUES)
def test_ramps_rise_and_stay_between_0_and_1(seen, probes):
    encoding = Encoding.fit({"x": np.array(seen)}, {"x": 0.3})
    ramps = encoding(np.sort(probes)[:, None])
    assert ramps.shape[1] > 0 and ramps.min() >= 0 and ramps.max() <= 1
    assert (np.diff(ramps, axis=0) >= 0).all()
