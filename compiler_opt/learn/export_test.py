import dataclasses

import numpy as np
import pytest

from compiler_opt.errors import UserError
from compiler_opt.export import saved_model
from compiler_opt.export.tf_import import tf
from compiler_opt.learn import cloning, export
from compiler_opt.learn.settings import NetworkSettings
from compiler_opt.policy import directory
from compiler_opt.testing.policies import eager

NAMES = ["cost_estimate", "callee_users", "feature_of_a_later_llvm"]
SITES = np.random.default_rng(0).integers(-9, 9, (200, 3))


def test_a_new_feature_reaches_all_three_forms_of_the_model(tmp_path):
    network = cloning.new_network(NAMES, SITES, NetworkSettings(), np.random.default_rng(1))
    *hidden, bias = network.weights
    network = dataclasses.replace(
        network, weights=(*hidden, bias - network.margins(NAMES, SITES).mean())
    )
    export.export(network, tmp_path / "policy", NAMES, SITES)
    policy, model = directory.load(tmp_path / "policy"), tf.saved_model.load(tmp_path / "policy")
    assert set(policy.inputs) == set(NAMES)
    expected = (network.margins(NAMES, SITES) > 0).tolist()
    assert 0 < sum(expected) < len(SITES)
    assert [policy.advisor(NAMES)(site.tobytes()) for site in SITES] == expected
    for site, answer in zip(SITES[:20], expected, strict=False):
        inputs = {
            name: tf.constant([value], tf.int64) for name, value in zip(NAMES, site, strict=True)
        }
        assert model.signatures["action"](**inputs)["inlining_decision"].numpy() == [answer]


def test_a_misspelt_feature_to_ignore_is_refused():
    settings = NetworkSettings(ignored_features=("calee_users",))
    with pytest.raises(UserError, match="calee_users, which is not a feature"):
        cloning.new_network(NAMES, SITES, settings, np.random.default_rng(1))


def test_a_model_that_differs_from_its_network_is_caught(policy_dir):
    other = dataclasses.replace(eager(), weights=tuple(-array for array in eager().weights))
    with pytest.raises(UserError, match="differs from the network"):
        export.check(directory.load(policy_dir), other, NAMES, SITES)


def test_release_mode_problems_are_named(policy_dir, tmp_path):
    assert saved_model.contract_violations(policy_dir, NAMES) == []
    [problem] = saved_model.contract_violations(policy_dir, NAMES[:1])
    assert "callee_users is not a feature" in problem
    assert "no saved_model.pb" in saved_model.contract_violations(tmp_path, NAMES)[0]
