import dataclasses

import numpy as np
import pytest

from compiler_opt.errors import UserError
from compiler_opt.export import model as export
from compiler_opt.export import saved_model
from compiler_opt.export.tf_import import tf
from compiler_opt.policy import vocabulary
from compiler_opt.policy.directory import PolicyDirectory
from compiler_opt.policy.encoding import Encoding
from compiler_opt.policy.exceptions import Exceptions
from compiler_opt.policy.network import Network
from compiler_opt.testing import commands
from compiler_opt.testing.policies import eager

NAMES = ["cost_estimate", "callee_users", "feature_of_a_later_llvm"]
SITES = np.random.default_rng(0).integers(-9, 9, (200, 3))


def test_a_new_feature_reaches_all_three_forms_of_the_model(tmp_path):
    encoding = Encoding.fit(vocabulary.from_features(NAMES, SITES), dict.fromkeys(NAMES, 0.35))
    network = Network.random(encoding, (32, 16), np.random.default_rng(1))
    *hidden, bias = network.weights
    network = dataclasses.replace(
        network, weights=(*hidden, bias - network.margins(NAMES, SITES).mean())
    )
    PolicyDirectory(tmp_path).write(network, export=export.export)
    policy, model = PolicyDirectory(tmp_path).tflite(), tf.saved_model.load(tmp_path)
    assert PolicyDirectory(tmp_path).has_export_of(network)
    assert set(policy.inputs) == set(NAMES)
    expected = (network.margins(NAMES, SITES) > 0).tolist()
    assert 0 < sum(expected) < len(SITES)
    assert [policy.advisor(NAMES)(site.tobytes()) for site in SITES] == expected
    for site, answer in zip(SITES[:20], expected, strict=False):
        inputs = {
            name: tf.constant([value], tf.int64) for name, value in zip(NAMES, site, strict=True)
        }
        assert model.signatures["action"](**inputs)["inlining_decision"].numpy() == [answer]


def test_a_model_that_differs_from_its_network_is_caught(exported_dir):
    other = dataclasses.replace(eager(), weights=tuple(-array for array in eager().weights))
    with pytest.raises(UserError, match="differs from the network"):
        export.check(PolicyDirectory(exported_dir).tflite(), other)


def test_release_mode_problems_are_named(exported_dir, tmp_path):
    assert saved_model.contract_violations(exported_dir, NAMES) == []
    [problem] = saved_model.contract_violations(exported_dir, NAMES[:1])
    assert "callee_users is not a feature" in problem
    assert "no saved_model.pb" in saved_model.contract_violations(tmp_path, NAMES)[0]


def test_the_command_adds_the_exports_and_changes_no_answer(tmp_path):
    before, inside = PolicyDirectory(tmp_path / "before"), PolicyDirectory(tmp_path / "inside")
    before.write(eager(), exceptions=Exceptions({1: True}))
    inside.write(Network.threshold(25))
    (policy := PolicyDirectory(tmp_path / "policy")).write_for_lto(before, inside)
    digest = policy.model_digest()
    assert commands.succeed("compiler-opt export", policy_path=policy).stdout.count("Wrote") == 2
    export.check(policy.tflite(), eager())
    export.check(policy.link.tflite(), Network.threshold(25))
    assert policy.model_digest() == digest and policy.exceptions().sites == {1: True}
    (tmp_path / "policy/link/model.tflite").unlink()
    again = commands.succeed("compiler-opt export", policy_path=".", cwd=policy).stdout
    assert ". has its model.tflite already" in again and "SavedModel in ./link" in again
    assert "not a policy directory" in commands.fail("compiler-opt export", policy_path=tmp_path)


def test_the_bundled_policy_is_exported_to_a_folder_of_its_own(tmp_path):
    said = commands.succeed("compiler-opt export", output_dir=tmp_path / "model").stdout
    export.check(PolicyDirectory(tmp_path / "model").tflite(), PolicyDirectory.bundled().model())
    assert "only for C++" in said and not PolicyDirectory.bundled().has_tflite
    assert "another tool's files" in commands.fail("compiler-opt export", output_dir=tmp_path)
