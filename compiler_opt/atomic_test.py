import pytest

from compiler_opt import atomic
from compiler_opt.errors import UserError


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
