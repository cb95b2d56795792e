"""A user's file with the name of an output stops the command, and nothing changes."""

import io
import sys

import numpy as np
import pytest

from compiler_opt.cli import demo, es_trainer, evaluate, shrink, train_bc, train_locally
from compiler_opt.errors import UserError
from compiler_opt.report import outputs
from compiler_opt.tune.output import TuningOutput

COMMANDS = {
    evaluate: "--data_path={corpus} --policy_path={policy} --output_dir={out}",
    shrink: "--input={corpus}/../build --output_dir={out}",
    demo: "--output_dir={out}",
    train_bc: "--data_path=trace --root_dir={out}",
    train_locally: "--data_path={corpus} --root_dir={out}",
    es_trainer: "--train_corpora={corpus} --output_path={out}",
}
REPORT = ["report.html", "report.json", "report.html/mine", "objects/mine"]
TRAINING = ["history.json", "evidence.json", "checkpoint.npz", "saved_policy/mine", "saved_policy"]
TUNING = ["tuning.npz", "previous_exceptions.json", "training", "training/history.json"]
NAMES = {
    evaluate: REPORT,
    shrink: [
        *REPORT,
        *TUNING,
        *("before_link", "in_link/saved_policy/mine", "in_link/tuning.npz"),
        "before_link/training/checkpoint.npz",
    ],
    demo: ["source/mine", "plain/build.ninja", "shrunk/CMakeCache.txt", "result/report.html"],
    train_bc: ["saved_policy/mine"],
    train_locally: TRAINING,
    es_trainer: ["history.json"],
}
# The start of a page, as version 0.2.1 wrote it.
OLD_PAGE = """
<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>corpus: 12.50% smaller</title>
"""


def content(name):
    """Of the same format as ours, and with a version too."""
    if name.endswith(".npz"):
        np.savez(stream := io.BytesIO(), version=1, mine=[1])
        return stream.getvalue()
    return b'{"version": 1}' if name.endswith(".json") else b"<title>My own</title>"


@pytest.mark.parametrize(
    ("command", "name"),
    [(command, name) for command, names in NAMES.items() for name in names],
    ids=lambda value: getattr(value, "__name__", value).removeprefix("compiler_opt.cli."),
)
def test_it_is_refused(corpus_dir, policy_dir, tmp_path, monkeypatch, capfd, command, name):
    path = tmp_path / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(mine := content(name))
    before = set(tmp_path.rglob("*"))
    words = COMMANDS[command].split()
    paths = {"corpus": corpus_dir, "policy": policy_dir, "out": tmp_path}
    monkeypatch.setattr(sys, "argv", ["command", *(word.format(**paths) for word in words)])
    with pytest.raises(SystemExit, match="1"):
        command.main()
    message = capfd.readouterr().err
    assert f"error: {tmp_path / name.partition('/')[0]}" in message and "Move it away" in message
    assert set(tmp_path.rglob("*")) == before and path.read_bytes() == mine


def test_an_earlier_versions_report_is_ours_but_not_a_page_that_quotes_its_title(tmp_path):
    (tmp_path / "report.html").write_text(OLD_PAGE)
    (tmp_path / "report.json").write_text(
        '{"version": 1, "clang": "22.1.0", "baseline": {}, "policy": {}, "programs": []}'
    )
    outputs.check_replaceable(tmp_path)
    (tmp_path / "report.html").write_text(OLD_PAGE.splitlines()[-1])
    with pytest.raises(UserError, match=r"report\.html would be replaced"):
        outputs.check_replaceable(tmp_path)


def test_files_of_other_names_may_stay(tmp_path):
    for folder in ("training", "before_link", "in_link"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "notes.txt").write_text("mine")
    TuningOutput(tmp_path).check_replaceable(trains=True)
