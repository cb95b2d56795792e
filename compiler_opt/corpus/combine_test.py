import pytest

from compiler_opt.corpus.combine import combine
from compiler_opt.corpus.description import Description
from compiler_opt.errors import UserError


def test_parts_keep_their_descriptions(tmp_path):
    Description(["x.o", "y.o"]).write(tmp_path / "b")
    Description(["x.o"]).write(tmp_path / "a")
    (tmp_path / "notes.txt").touch()
    for _ in range(2):
        assert combine(tmp_path) == {"a": 1, "b": 2}
    assert Description.read(tmp_path) == Description(["a/x.o", "b/x.o", "b/y.o"])
    assert Description.read(tmp_path / "a").modules == ["x.o"]


def test_parts_must_be_of_one_kind(tmp_path):
    Description(["x.o"]).write(tmp_path / "a")
    Description(["x.o"], has_thinlto=True).write(tmp_path / "b")
    with pytest.raises(UserError, match="differ in has_thinlto"):
        combine(tmp_path)


def test_no_parts(tmp_path):
    with pytest.raises(UserError, match="no subfolder"):
        combine(tmp_path)
