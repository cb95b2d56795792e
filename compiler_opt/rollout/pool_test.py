import subprocess

import psutil

from compiler_opt.testing import commands
from compiler_opt.testing.processes import eventually, mentioning


def test_a_killed_worker_is_an_error_that_leaves_nothing_behind(corpus_dir, tmp_path, monkeypatch):
    launcher, scratch = tmp_path / "stuck", tmp_path / "scratch"
    launcher.write_text("#!/bin/sh\nsleep 1000\n")
    launcher.chmod(0o755)
    scratch.mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    line = commands.line(
        "generate_default_trace",
        data_path=corpus_dir,
        output_path=tmp_path / "trace",
        gin_bindings=f"launcher_path='{launcher}'",
        num_workers=2,
    )
    with subprocess.Popen(line, stderr=subprocess.PIPE, text=True) as command:
        try:
            family = psutil.Process(command.pid)
            stuck = eventually(lambda: [c for c in family.children(True) if c.name() == "sleep"])
            stuck[0].parent().parent().kill()
            message = command.communicate(timeout=60)[1]
        finally:
            command.kill()
    assert command.returncode == 1 and "error: a worker process was killed" in message
    assert "Traceback" not in message
    eventually(lambda: not mentioning(launcher) and not list(scratch.iterdir()))


def test_a_build_lasts_at_least_as_long_as_its_slowest_compile(pool):
    assert pool.wall_seconds([1, 1, 1, 1]) == 2 and pool.wall_seconds([9, 1]) == 9
