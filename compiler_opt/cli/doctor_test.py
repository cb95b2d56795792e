import re
import shutil

from compiler_opt.testing import commands


def test_a_policy_without_a_saved_model_loads_in_two_modes(toolchain, policy_dir, tmp_path):
    folder = shutil.copytree(policy_dir, tmp_path / "policy")
    (folder / "saved_model.pb").unlink()
    printed = commands.succeed("compiler-opt doctor", policy_path=folder).stdout
    clang, policy = re.sub(" +", " ", printed).split("\npolicy ")
    assert f"clang {toolchain.version}" in clang
    assert (
        "channel: yes" in clang and "development mode: no" in clang and "release mode: no" in clang
    )
    assert "channel: loads" in policy and "development mode: loads" in policy
    assert "release mode: will not load: it is not a SavedModel" in policy
