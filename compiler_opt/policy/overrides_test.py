import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from compiler_opt.policy import overrides, sites

NAMES = ["cost_estimate", "callsite_height", "callee_users", "node_count"]


def test_stored_keys_keep_their_values():
    assert sites.keys(NAMES, np.array([[-15, 2, 3, 4]], np.int32)).tolist() == [
        [4276871792286204669, 5971463289200520121, 1840806388431539652]
    ]


@given(st.lists(st.integers(-(2**63), 2**63 - 1).filter(lambda v: v % 2), min_size=4, max_size=4))
def test_the_finest_key_decides(values):
    row = np.array(values, np.int64)
    keys = sites.keys(NAMES, row).tolist()
    for level in sites.KeyLevel:
        stored = {**dict.fromkeys(keys[:level], False), keys[level]: True}
        assert overrides.overridden(lambda _: False, NAMES, stored)(row.tobytes())
