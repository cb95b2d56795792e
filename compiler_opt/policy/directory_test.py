import shutil

import pytest

from compiler_opt.errors import UserError
from compiler_opt.policy import directory
from compiler_opt.testing.policies import eager


def test_the_weights_come_back(policy_dir):
    assert directory.load_network(policy_dir).same_as(eager())


@pytest.mark.parametrize("name", ["model.tflite", "output_spec.json", "network.npz"])
def test_a_file_that_is_cut_short_is_named(policy_dir, tmp_path, name):
    folder = shutil.copytree(policy_dir, tmp_path / "policy")
    content = (folder / name).read_bytes()
    (folder / name).write_bytes(content[: len(content) // 2])
    with pytest.raises(UserError, match=name):
        directory.load(folder)
        directory.load_network(folder)


def test_an_output_name_that_clang_would_silently_replace_is_refused(policy_dir, tmp_path):
    spec = shutil.copytree(policy_dir, tmp_path / "policy") / "output_spec.json"
    spec.write_text(spec.read_text().replace("Call", "Other"))
    with pytest.raises(UserError, match="has no output"):
        directory.load(spec.parent)


def test_a_feature_that_clang_lacks_is_named(policy_dir):
    with pytest.raises(UserError, match="does not supply: callee_users"):
        directory.load(policy_dir).advisor(["cost_estimate"])
