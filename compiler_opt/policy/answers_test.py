import numpy as np
import pytest

from compiler_opt.policy import directory
from compiler_opt.policy.directory import PolicyDirectory
from compiler_opt.testing.policies import eager

NAMES = ["node_count", "cost_estimate", "callee_users"]
SITES = np.array([[1, -5, 9], [1, 50, 9], [1, 50, 2], [2, 50, 2]], np.int32)


def write(folder, sites=SITES):
    modules = [(part, eager().margins(NAMES, part) > 0) for part in (sites[:1], sites[1:])]
    PolicyDirectory(folder).write(eager(), known=(NAMES, modules))


def answers(folder, rows, names=NAMES):
    look_up = PolicyDirectory(folder).cached_answers(PolicyDirectory(folder).model_digest(), names)
    return [look_up(row.tobytes()) for row in np.array(rows, np.int64)]


def test_holds_the_models_answers_whatever_the_features_that_it_ignores(tmp_path):
    write(tmp_path)
    assert answers(tmp_path, SITES + np.array([7, 0, 0])) == [True, False, True, True]
    assert answers(tmp_path, [[1, 51, 9]]) == [None]


def test_takes_an_empty_build(tmp_path):
    write(tmp_path, SITES[:0])
    assert answers(tmp_path, SITES) == [None] * 4


@pytest.mark.parametrize("name", [directory.NETWORK, directory.ANSWERS])
def test_is_ignored_once_a_file_changes(tmp_path, name):
    write(tmp_path)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-1])
    assert answers(tmp_path, SITES) == [None] * 4


def test_is_ignored_for_other_features(tmp_path):
    write(tmp_path)
    assert answers(tmp_path, SITES, NAMES[::-1]) == [None] * 4
