import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from compiler_opt.policy.encoding import Encoding
from compiler_opt.policy.network import Network

NAMES = ["node_count", "cost_estimate"]


@given(st.integers(-100, 1000), st.lists(st.integers(-20_000, 20_000)))
def test_a_threshold_inlines_below_its_cost(cost, estimates):
    sites = np.array([(7, each) for each in [*estimates, cost - 1, cost]], np.int64)
    network, expected = Network.threshold(cost), (sites[:, 1] < cost).tolist()
    assert (network.margins(NAMES, sites) > 0).tolist() == expected
    assert [network.advisor(NAMES)(site.tobytes()) for site in sites] == expected


def test_a_close_call_does_not_depend_on_the_order_of_rounding():
    """In single precision 1 + 1e-9 - 1 is zero, unless the two ones meet first."""
    encoding = Encoding(("cost_estimate",), np.zeros(3, int), *np.float32([[0] * 3, [1] * 3]))
    for kernel in ([1, 1e-9, -1], [1, -1, 1e-9], [1e-9, 1, -1]):
        network = Network(encoding, (np.float32(kernel)[:, None], np.float32([0])))
        assert (
            network.advisor(NAMES)(bytes(16)) and network.margins(NAMES, np.zeros((1, 2), int)) > 0
        )
