from pathlib import Path

import pytest

from compiler_opt.corpus.corpus import Corpus, Program
from compiler_opt.errors import UserError
from compiler_opt.learn import coverage
from compiler_opt.policy.directory import PolicyDirectory
from compiler_opt.testing.commands import Silent
from compiler_opt.testing.policies import eager


def verdicts(root, *runs):
    """Each run is the modules that it measures, and those of its corpus."""
    PolicyDirectory.in_output(root).write(eager())
    samples = (Corpus(Path(), (Program("p", (None,) * n),), left_out=of - n) for n, of in runs)
    return [coverage.may_replace(root, sample, Silent()) for sample in samples]


def test_ever_shorter_runs_do_not_wear_the_record_down(tmp_path):
    runs = [(size, 1000) for size in (100, 900, 700, 550, 100, 1000)]
    assert verdicts(tmp_path, *runs) == [True, True, True, False, False, True]


def test_another_corpus_may_replace_the_policy(tmp_path):
    assert all(verdicts(tmp_path, (900, 1000), (30, 30), (200, 30_000)))


def test_a_record_without_a_count_stands_for_a_whole_corpus(tmp_path):
    (tmp_path / coverage.FILE_NAME).write_text('{"version": 1, "modules": null, "share": 1}')
    assert verdicts(tmp_path, (10, 99), (20, 99), (99, 99)) == [False, False, True]


def test_a_damaged_record_is_named(tmp_path):
    (tmp_path / coverage.FILE_NAME).write_text('{"modu')
    with pytest.raises(UserError, match=r"evidence\.json is damaged"):
        verdicts(tmp_path, (1, 1))
