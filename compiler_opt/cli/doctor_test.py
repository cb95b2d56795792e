import re
import shutil

from compiler_opt.testing import commands


def test_a_policy_without_a_saved_model_loads_in_two_modes(toolchain, exported_dir, tmp_path):
    folder = shutil.copytree(exported_dir, tmp_path / "policy")
    (folder / "saved_model.pb").unlink()
    printed = commands.succeed("compiler-opt doctor", policy_path=folder).stdout
    clang, policy = re.sub(" +", " ", printed).split("\npolicy ")
    assert f"clang {toolchain.version}" in clang
    assert (
        "channel: yes" in clang and "development mode: no" in clang and "release mode: no" in clang
    )
    assert "channel: loads" in policy and "development mode: loads" in policy
    assert "release mode: will not load: it is not a SavedModel" in policy


def test_a_policy_from_shrink_is_told_how_to_load_in_the_other_modes(policy_dir):
    printed = re.sub(
        " +", " ", commands.succeed("compiler-opt doctor", policy_path=policy_dir).stdout
    )
    assert "channel: loads" in printed
    assert f"release mode: needs compiler-opt export --policy_path={policy_dir}" in printed
