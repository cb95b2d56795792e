import os
import subprocess
import sys
from pathlib import Path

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


def test_a_killed_writer_removes_only_what_is_still_temporary_whatever_its_name(tmp_path):
    script = r"""
import os, pathlib
from compiler_opt.process import atomic
with atomic.temporary(pathlib.Path("kept")):
    pass
pathlib.Path("kept").touch()
with atomic.temporary(pathlib.Path("x\nkept")) as first:
    with atomic.temporary(pathlib.Path(" -* \\c\\0 %s 'é\udcff ")) as second:
        first.touch(), second.mkdir()
        os.kill(os.getpid(), 9)
"""
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path).returncode == -9
    eventually(lambda: [path.name for path in tmp_path.iterdir()] == ["kept"])


def test_content_is_flushed_before_the_rename_and_the_folder_after(tmp_path, monkeypatch):
    flushed, fsync = [], os.fsync

    def noting(descriptor):
        flushed.append(os.path.relpath(Path(f"/proc/self/fd/{descriptor}").resolve(), tmp_path))
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", noting)
    atomic.write(tmp_path / "file", "text")
    with atomic.new_directory(tmp_path / "folder") as partial:
        (partial / "inner").touch()
        (partial / "link").symlink_to("nowhere")
    assert flushed == [".file.partial", ".", ".folder.partial/inner", ".folder.partial", "."]


def test_a_folder_of_many_files_is_written_too(tmp_path):
    with atomic.new_directory(tmp_path / "objects") as partial:
        for number in range(300):
            (partial / f"{number}.o").touch()
    assert len(list((tmp_path / "objects").iterdir())) == 300
