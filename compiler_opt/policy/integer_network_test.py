import dataclasses
import tempfile
from pathlib import Path

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from compiler_opt.policy import vocabulary
from compiler_opt.policy.directory import PolicyDirectory
from compiler_opt.policy.encoding import Encoding
from compiler_opt.policy.integer_network import CLOSE_MARGIN, IntegerNetwork
from compiler_opt.policy.network import Network, to_file
from compiler_opt.testing.policies import eager

NAMES = ["cost_estimate", "unread", "callee_users"]


def read(content, prefix=""):
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "network.npz")).write_bytes(content)
        return IntegerNetwork.read(str(path), content, prefix)


def margins(network, names, sites):
    return np.array(list(map(network.margin_of(names), map(np.ndarray.tobytes, sites))))


@settings(max_examples=25)
@given(st.integers(0, 1000), st.lists(st.integers(1, 20), max_size=3), st.sampled_from([1, 1e3]))
def test_a_margin_is_the_networks_or_else_zero(seed, layers, scale):
    rng = np.random.default_rng(seed)
    sites = rng.integers(-300, 300, (50, 3))
    encoding = Encoding.fit(vocabulary.from_features(NAMES, sites), dict.fromkeys(NAMES[::2], 0.35))
    network = Network.random(encoding, layers, rng)
    noisy = (np.float32(scale * (w + rng.normal(0, 0.1, w.shape))) for w in network.weights)
    network = dataclasses.replace(network, weights=tuple(noisy))
    ours = margins(read(to_file({"": eager(), "link.": network}), "link."), NAMES, sites)
    is_right = np.isclose(ours, network.margins(NAMES, sites), rtol=1e-4, atol=1e-5 * scale**2)
    assert (is_right | (ours == 0) * (scale > 1)).all()


def test_the_bundled_networks_error_is_far_below_a_close_call():
    network = PolicyDirectory.bundled().model()
    sites = network.encoding.random_sites(300)
    ours = margins(PolicyDirectory.bundled().integer_network(), network.inputs, sites)
    assert np.abs(ours - network.margins(network.inputs, sites)).max() < CLOSE_MARGIN / 10


def test_a_damaged_file_is_left_to_numpy_to_complain_about():
    content = to_file({"": eager()})
    flipped = content.replace(np.float32(1.5).tobytes(), np.float32(2.5).tobytes())
    assert read(content) and flipped != content
    assert not read(flipped) and not read(content[:-30]) and not read(content, "link.")
