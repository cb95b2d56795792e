from compiler_opt.testing import commands, copies
from compiler_opt.testing.processes import eventually, mentioning


def test_killed_workers_are_replaced_and_leave_nothing_behind(corpus_dir, tmp_path, monkeypatch):
    """Module 0 kills its worker once, and module 1 every time."""
    script = """die() { echo >> "$0.log"; kill -9 $PPID; while :; do sleep 1; done; }
        case "$*" in */0.o.bc*) mkdir "$0.once" && die;; */1.o.bc*) die;; esac"""
    launcher, scratch = copies.launcher(tmp_path / "killer", script), tmp_path / "scratch"
    scratch.mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    finished = commands.succeed(
        "generate_default_trace",
        data_path=copies.corpus(corpus_dir, tmp_path / "corpus", 3),
        gin_bindings=f"launcher_path='{launcher}'",
        num_workers=2,
    )
    assert "2 compiled, 1 failed" in finished.stdout
    assert "1.o" in finished.stderr and "3 worker processes in a row" in finished.stderr
    assert finished.stderr.count("killed by signal 9. Its job runs again") == 3
    assert (tmp_path / "killer.log").read_text() == "\n" * 4
    eventually(lambda: not mentioning(launcher) and not list(scratch.iterdir()))
