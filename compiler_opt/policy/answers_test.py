import shutil

import numpy as np
import pytest

from compiler_opt.policy import answers, directory, files

NAMES = ["node_count", "cost_estimate", "callee_users"]
SITES = np.array([[1, -5, 9], [1, 50, 9], [1, 50, 2], [2, 50, 2]], np.int32)


@pytest.fixture
def folder(policy_dir, tmp_path):
    shutil.copytree(policy_dir, tmp_path / "policy")
    answers.write(tmp_path / "policy", NAMES, SITES)
    return tmp_path / "policy"


def read(folder, names=NAMES):
    return answers.read(str(folder), files.model_digest(str(folder)), names)


def test_holds_the_models_answers_whatever_the_features_that_it_ignores(folder):
    look_up, model = read(folder), directory.load(folder).advisor(NAMES)
    rows = [row.tobytes() for row in SITES + np.array([7, 0, 0], np.int64)]
    assert list(map(look_up, rows)) == list(map(model, rows)) == [True, False, True, True]
    assert look_up(np.array([1, 51, 9], np.int64).tobytes()) is None


def test_takes_recorded_answers_and_an_empty_build(folder):
    written = (folder / answers.FILE_NAME).read_bytes()
    answers.write(folder, NAMES, SITES, np.array([True, False, True, True]))
    assert (folder / answers.FILE_NAME).read_bytes() == written
    answers.write(folder, NAMES, SITES[:0])
    assert read(folder)(bytes(24)) is None


@pytest.mark.parametrize("name", [files.MODEL, files.OUTPUT_SPEC, answers.FILE_NAME])
def test_is_ignored_once_a_file_changes(folder, name):
    (folder / name).write_bytes((folder / name).read_bytes()[:-1])
    assert read(folder) is None


def test_is_ignored_for_other_features(folder):
    assert read(folder, NAMES[::-1]) is None
