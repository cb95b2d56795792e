"""A policy with weights set by hand, so that tests know its answers."""

import numpy as np

from compiler_opt.policy.encoding import Encoding
from compiler_opt.policy.network import Network


def eager():
    """Inlines if cost_estimate < 5, as the heuristic does, or if callee_users <= 2."""
    floats = np.float32
    encoding = Encoding(
        ("cost_estimate", "callee_users"), np.array([0, 1]), floats([1, 1]), floats([-4, -2])
    )
    return Network(encoding, (floats([[-1], [-1]]), floats([1.5])))
