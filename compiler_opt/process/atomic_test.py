import subprocess
import sys

import pytest

from compiler_opt.errors import UserError
from compiler_opt.process import atomic
from compiler_opt.testing.processes import eventually


def test_a_failed_write_leaves_the_old_file(tmp_path):
    atomic.write(tmp_path / "file", "old")
    with pytest.raises(KeyError), atomic.new_file(tmp_path / "file") as partial:
        partial.write_text("new")
        raise KeyError
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("file", "old")]


def test_a_directory_is_replaced_whole_or_not_at_all(tmp_path):
    folder = tmp_path / "policy"
    for name in ("first", "second"):
        with atomic.new_directory(folder) as partial:
            (partial / name).touch()
    with pytest.raises(KeyError), atomic.new_directory(folder) as partial:
        (partial / "third").touch()
        raise KeyError
    assert sorted(tmp_path.rglob("*")) == [folder, folder / "second"]


def test_a_users_file_can_stay_in_a_replaced_directory(tmp_path):
    for name in ("README", "model"):
        atomic.write(tmp_path / "policy" / name, "old")
    with atomic.new_directory(tmp_path / "policy", keep_others=True) as partial:
        (partial / "model").write_text("new")
    found = {path.name: path.read_text() for path in (tmp_path / "policy").iterdir()}
    assert found == {"README": "old", "model": "new"}


def test_a_link_is_written_through(tmp_path):
    (tmp_path / "link").symlink_to("target")
    atomic.write(tmp_path / "link", "text")
    assert (tmp_path / "link").is_symlink() and (tmp_path / "target").read_text() == "text"


def test_two_runs_cannot_share_a_folder(tmp_path):
    with atomic.exclusive(tmp_path), pytest.raises(UserError, match="another run"):
        atomic.exclusive(tmp_path).__enter__()
    with atomic.exclusive(tmp_path):
        pass


def test_two_runs_cannot_share_a_file(tmp_path):
    with atomic.new_file(tmp_path / "file") as partial:
        partial.write_text("first")
        with pytest.raises(UserError, match="another run"):
            atomic.write(tmp_path / "file", "second")
    assert (tmp_path / "file").read_text() == "first"


@pytest.mark.parametrize("kind", ["new_file", "new_directory"])
def test_a_killed_writer_leaves_nothing(tmp_path, kind):
    script = f"""
import os, pathlib
from compiler_opt.process import atomic
with atomic.{kind}(pathlib.Path({str(tmp_path)!r}, "out")) as partial:
    (partial / "file" if partial.is_dir() else partial).write_text("half")
    os.kill(os.getpid(), 9)
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -9
    eventually(lambda: not any(tmp_path.iterdir()))
