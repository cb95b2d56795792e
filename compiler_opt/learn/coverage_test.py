import pytest

from compiler_opt.errors import UserError
from compiler_opt.learn import coverage
from compiler_opt.testing.commands import Silent


def verdicts(root, *runs):
    """Each run is the modules that it measures, and those of its corpus."""
    (root / "saved_policy").mkdir(exist_ok=True)
    return [coverage.may_replace(root, part, part / whole, Silent()) for part, whole in runs]


def test_ever_shorter_runs_do_not_wear_the_evidence_down(tmp_path):
    runs = [(size, 1000) for size in (100, 900, 700, 550, 100, 1000)]
    assert verdicts(tmp_path, *runs) == [True, True, True, False, False, True]


def test_another_corpus_may_replace_the_policy(tmp_path):
    assert all(verdicts(tmp_path, (900, 1000), (30, 30), (200, 30_000)))


def test_an_older_run_on_the_whole_corpus_counts(tmp_path):
    (tmp_path / "history.json").write_text('{"candidates": [{"sampled": false}]}')
    assert verdicts(tmp_path, (10, 99), (20, 99), (99, 99)) == [False, False, True]


def test_a_damaged_record_is_named(tmp_path):
    (tmp_path / coverage.FILE_NAME).write_text('{"modu')
    with pytest.raises(UserError, match=r"evidence\.json is damaged"):
        verdicts(tmp_path, (1, 1))
