import pytest

from buildbot.benchmark import csmith
from compiler_opt.errors import UserError


def test_a_differing_checksum_is_counted_and_names_its_seed(tmp_path):
    same = {"differs": True, "warned": False, "problem": ""}
    results = {seed: dict.fromkeys(csmith.MODES, same) for seed in (3, 7)}
    results[3]["plain"] = {**same, "differs": False, "warned": True}
    results[7]["ThinLTO"] = {**same, "problem": "it prints 1, not 2"}
    tables = csmith.verdict("Title", results, tmp_path)
    assert next(tables).splitlines()[-3:] == [
        "| plain | 2 | 1 | 1 | 0 |",
        "| ThinLTO | 2 | 2 | 0 | 1 |",
        "| full LTO | 2 | 2 | 0 | 0 |",
    ]
    with pytest.raises(UserError, match=r"seed 7, ThinLTO, with .*policy-2: it prints 1, not 2"):
        next(tables)
