import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from compiler_opt.learn.subspace import Subspace
from compiler_opt.policy.encoding import Encoding
from compiler_opt.policy.network import Network

NAMES = ("a", "unseen", "b")
SITES = np.random.default_rng(0).integers(0, 40, (200, 3))
ENCODING = Encoding.fit({"a": np.arange(40), "b": np.arange(40)}, {"a": 0.5, "b": 0.5})


def start(layers=(4,)):
    return Network.random(ENCODING, layers, np.random.default_rng(0))


@given(st.lists(st.integers(1, 5), max_size=3), st.lists(st.floats(-9, 9), min_size=4, max_size=4))
def test_the_network_at_a_position_adds_exactly_the_term(layers, position):
    space, position = Subspace.fit(start(layers), NAMES, SITES, 4), np.array(position)
    expected = space.start.margins(NAMES, SITES) + space.effects(NAMES, SITES) @ position
    assert space.network(position).margins(NAMES, SITES) == pytest.approx(expected, abs=1e-3)


def test_the_directions_are_uncorrelated_and_equally_strong():
    effects = Subspace.fit(start(), NAMES, SITES, 5).effects(NAMES, SITES)
    assert effects.T @ effects / len(SITES) == pytest.approx(np.diag([4, 1, 1, 1, 1]), abs=1e-5)


def test_sites_that_are_all_alike_leave_one_direction():
    sites = np.array([[1, 2, 3], [1, 9, 3]])
    sites = sites[start().distinct(NAMES, sites)[0]]
    assert len(sites) == 1 and Subspace.fit(start(), NAMES, sites, 9).dimensions == 1
