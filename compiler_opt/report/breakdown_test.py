import numpy as np

from compiler_opt.report import breakdown


def test_folds_on_either_side_join_functions():
    # Before, names 0 and 1 share place 0. After, names 1 and 2 share place 4. Name 3 is alone.
    names = np.array([0, 1, 2, 3, 0, 1, 2, 3])
    places = np.array([0, 0, 1, 2, 3, 4, 4, 5])
    assert breakdown.connected(names, places).tolist() == [0, 0, 0, 3, 0, 0, 0, 3]


def test_extremes_are_ranked_and_leave_out_the_unchanged():
    sizes = {"a": 9, "b": 5, "c": 10, "d": 12, "e": 8}
    rows = [{"name": n, "baseline_bytes": 10, "policy_bytes": size} for n, size in sizes.items()]
    assert breakdown.extremes(rows, 2) == {"shrank": [rows[1], rows[4]], "grew": [rows[3]]}
