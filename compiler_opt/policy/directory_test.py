import shutil
import subprocess

import numpy as np
import pytest

from compiler_opt.errors import UserError
from compiler_opt.policy import directory
from compiler_opt.policy.directory import PolicyDirectory
from compiler_opt.policy.exceptions import Exceptions
from compiler_opt.policy.network import Network, to_file
from compiler_opt.policy.scope import Scope
from compiler_opt.policy.tflite import TfliteModel
from compiler_opt.testing.policies import eager


@pytest.fixture
def folder(exported_dir, tmp_path):
    return shutil.copytree(exported_dir, tmp_path / "policy")


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def test_what_is_written_comes_back(tmp_path):
    scope = Scope(["-O2"], ["arm-none-eabi"], "22.1.0")
    PolicyDirectory(tmp_path).write(eager(), scope, Exceptions({-5: True}, exclude_files=("a.c",)))
    policy = PolicyDirectory(tmp_path).load(eager().inputs)
    assert policy.model == eager() and policy.exceptions.sites == {-5: True}
    assert vars(policy.scope) == vars(scope.replace(exclude_files=["a.c"], folder=str(tmp_path)))


def test_a_new_model_takes_the_old_exports_away_and_leaves_the_users_files(folder):
    (folder / "README").write_text("mine")
    PolicyDirectory(folder).write(Network.threshold(9))
    assert names(folder) == ["README", "network.npz", "policy.json"]


def test_a_model_from_another_directory_brings_its_exports_and_nothing_else(folder, tmp_path):
    expected = names(folder)
    (folder / "README").write_text("mine")
    PolicyDirectory(tmp_path / "copy").write(PolicyDirectory(folder))
    assert names(tmp_path / "copy") == expected


def test_with_its_text_file_the_weights_decide_although_an_older_export_lies_there(
    folder, tmp_path
):
    PolicyDirectory(tmp_path / "new").write(Network.threshold(9))
    before = PolicyDirectory(folder).model_digest()
    shutil.copytree(tmp_path / "new", folder, dirs_exist_ok=True)
    assert PolicyDirectory(folder).model() == Network.threshold(9)
    assert PolicyDirectory(folder).model_digest() != before


def test_without_its_text_file_the_weights_stand_in_only_for_their_own_export(folder):
    (folder / directory.POLICY).unlink()
    assert PolicyDirectory(folder).model() == eager()
    other = Network(eager().encoding, tuple(3.7 * a for a in eager().weights))
    (folder / "network.npz").write_bytes(to_file({"": other}))
    assert isinstance(PolicyDirectory(folder).model(), TfliteModel)


@pytest.mark.parametrize("name", ["model.tflite", "output_spec.json", "network.npz", "policy.json"])
@pytest.mark.parametrize("is_missing", [False, True])
def test_a_file_that_is_cut_short_or_missing_is_named(folder, name, is_missing):
    content = (folder / name).read_bytes()
    (folder / name).write_bytes(content[: len(content) // 2])
    if is_missing and name != directory.POLICY:
        (folder / name).unlink()
    with pytest.raises(UserError, match=name):
        PolicyDirectory(folder).model()
        PolicyDirectory(folder).tflite()


def test_an_output_name_that_clang_would_silently_replace_is_refused(folder):
    spec = folder / "output_spec.json"
    spec.write_text(spec.read_text().replace("Call", "Other"))
    with pytest.raises(UserError, match="has no output"):
        PolicyDirectory(folder).tflite()


def test_a_feature_that_clang_lacks_is_named(policy_dir):
    with pytest.raises(UserError, match="does not supply: callee_users"):
        PolicyDirectory(policy_dir).load(["cost_estimate"])


def test_links_run_as_they_are_unless_a_policy_was_measured_there(policy_dir, tmp_path):
    both, one = PolicyDirectory(tmp_path), PolicyDirectory(policy_dir)
    both.write_for_lto(one, in_link=one)
    assert both.in_link().model() == eager() and one.in_link() is None
    both.leave_links_alone()
    assert both.in_link() is None and both.link.model() == eager()
    both.write_for_lto(one, in_link=None)
    assert both.in_link() is None and both.link.is_empty and both.model() == eager()


def test_a_policy_for_lto_is_two_files_and_each_part_can_be_written(policy_dir, tmp_path):
    both = PolicyDirectory(tmp_path)
    both.write_for_lto(*[PolicyDirectory(policy_dir)] * 2)
    both.link.write(Network.threshold(9), exceptions=Exceptions({7: False}))
    both.write_exceptions(Exceptions({8: True}))
    assert names(tmp_path) == ["network.npz", "policy.json"]
    assert (both.model(), both.in_link().model()) == (eager(), Network.threshold(9))
    assert (both.exceptions().sites, both.link.exceptions().sites) == ({8: True}, {7: False})
    assert both.model_digest() != both.link.model_digest()


def test_the_copy_of_a_read_only_policy_can_be_replaced(folder, tmp_path):
    subprocess.run(["chmod", "-R", "a-w", folder], check=True)
    PolicyDirectory(tmp_path / "copy").write(PolicyDirectory(folder))
    assert all(path.stat().st_mode & 0o200 for path in (tmp_path / "copy").rglob("*"))


@pytest.mark.parametrize("fault", ["shape", "missing layer", "one array"])
def test_weights_that_are_not_a_network_are_named(folder, fault):
    arrays = {"version": 1, **eager().to_arrays()}
    arrays |= {"weights0": np.zeros((5, 1))} if fault == "shape" else {}
    with (folder / "network.npz").open("wb") as stream:
        if fault == "one array":
            np.save(stream, arrays["weights0"])
        else:
            np.savez(
                stream,
                **{n: a for n, a in arrays.items() if (fault, n) != ("missing layer", "weights1")},
            )
    with pytest.raises(UserError, match=r"network\.npz is cut short or damaged"):
        PolicyDirectory(folder).model()
