"""Each fault ends in a finished run or a clear error, and leaves the earlier results whole."""

import contextlib
import os
import shutil
import signal
import subprocess
import time

import psutil
import pytest

from compiler_opt.policy.directory import PolicyDirectory
from compiler_opt.process import atomic
from compiler_opt.testing import commands, copies, disks
from compiler_opt.testing.commands import BRIEFLY
from compiler_opt.testing.processes import ended, eventually, mentioning

WRITERS = {
    "extract_ir": "--input={corpus}/../build --output_dir={out}",
    "make_corpus": "--input_dir={corpus} --output_dir={out}",
    "combine_training_corpus": "--root_dir={out}",
    "generate_default_trace": "--data_path={corpus} --output_path={out}/file",
    "generate_vocab": "--input={trace} --output_dir={out}",
    "feature_importance": "--data_path={trace} --model_path={policy} --output_file={out}/file",
    "compiler-opt evaluate": "--data_path={corpus} --policy_path={policy} --output_dir={out}",
    "compiler-opt tune": "--data_path={corpus} --output_dir={out} --time_budget=1 " + BRIEFLY,
    "compiler-opt shrink": "--input={corpus}/../build --output_dir={out} --time_budget=1",
    "train_bc": "--data_path={trace} --root_dir={out} " + BRIEFLY,
    "train_locally": "--data_path={corpus} --root_dir={out} " + BRIEFLY,
    "es_trainer": "--train_corpora={corpus} --output_path={out} " + BRIEFLY,
}


@pytest.fixture
def line(corpus_dir, trace_file, policy_dir):
    def line(name, out):
        paths = {"corpus": corpus_dir, "trace": trace_file, "policy": policy_dir, "out": out}
        return commands.line(name, *(word.format(**paths) for word in WRITERS[name].split()))

    return line


@pytest.fixture
def scratch(tmp_path):
    (tmp_path / "tmp").mkdir()
    return tmp_path / "tmp"


@pytest.fixture
def disk(tmp_path):
    with disks.small(tmp_path / "disk") as disk:
        yield disk


@contextlib.contextmanager
def started(command, scratch):
    with subprocess.Popen(
        command,
        env={**os.environ, "TMPDIR": str(scratch)},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def finish(process, status):
    messages = process.communicate(timeout=200)[0]
    assert process.returncode == status and "Traceback" not in messages, messages
    return messages


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def leftovers(*folders):
    patterns = ("compiler-opt-*", ".*.partial", ".incoming")
    return [path for folder in folders for pattern in patterns for path in folder.rglob(pattern)]


@pytest.mark.parametrize("name", WRITERS)
def test_a_second_run_is_kept_out_of_the_output(line, corpus_dir, tmp_path, scratch, name):
    out = tmp_path / "out"
    shutil.copytree(corpus_dir, out / "part")
    writes_a_file = "{out}/file" in WRITERS[name]
    with atomic.new_file(out / "file") if writes_a_file else atomic.exclusive(out):
        before = files(out)
        with started(line(name, out), scratch) as process:
            assert "error: another run is writing" in finish(process, 1)
        assert files(out) == before
    assert not leftovers(out, scratch)


@pytest.mark.parametrize("name", WRITERS)
def test_a_full_output_disk_changes_nothing(line, corpus_dir, disk, scratch, name):
    shutil.copytree(corpus_dir, disk.view, dirs_exist_ok=True)
    shutil.copytree(corpus_dir, disk.view / "part")
    (disk.view / "file").write_text("from an earlier run")
    disk.fill()
    before = files(disk.view)
    with started(disk.prefix + line(name, disk.path), scratch) as process:
        assert "No space left on device\n  Free some space" in finish(process, 1)
    after = {
        path: content for path, content in files(disk.view).items() if "tfevents" not in path.name
    }
    assert after == before and not leftovers(disk.view, scratch)


def test_a_full_scratch_disk_is_not_blamed_on_the_modules(corpus_dir, disk):
    disk.fill(leave=4096)
    command = commands.line("generate_default_trace", data_path=corpus_dir, num_workers=1)
    with started(disk.prefix + command, disk.path) as process:
        messages = finish(process, 1)
    assert "No space left on device\n  Free some space" in messages and "warning" not in messages
    assert not leftovers(disk.view)


@pytest.mark.parametrize("full", ["output", "scratch"])
def test_a_disk_fills_during_training(line, disk, tmp_path, scratch, full):
    out, seen = (disk.path, disk.view) if full == "output" else (tmp_path / "out",) * 2
    temporary = disk.path if full == "scratch" else scratch
    with started(disk.prefix + line("train_locally", out), temporary) as process:
        eventually((seen / "checkpoint.npz").exists)
        tree = psutil.Process(process.pid).children(recursive=True)
        # Each file that the run deletes frees some space again.
        eventually(lambda: disk.fill() or process.poll() is not None)
        assert "No space left on device" in finish(process, 1)
    eventually(lambda: all(map(ended, tree)) and not leftovers(seen, disk.view, scratch))
    PolicyDirectory(seen / "saved_policy").tflite()


def test_the_trainer_is_killed_while_it_replaces_the_policy(line, tmp_path, scratch):
    out = tmp_path / "out"
    with started(line("train_locally", out), scratch) as process:
        eventually((out / "history.json").exists)
        tree = psutil.Process(process.pid).children(recursive=True)
        eventually(lambda: any((out / ".saved_policy.partial").glob("*")))
        process.kill()
    eventually(lambda: all(map(ended, tree)) and not leftovers(out, scratch))
    PolicyDirectory(out / "saved_policy").tflite()
    assert PolicyDirectory(out / "saved_policy").model()


def test_fg_after_the_timeout_and_the_budget_gives_a_policy(line, tmp_path, scratch):
    gate = tmp_path / "gate"
    launcher = copies.launcher(tmp_path / "wait", f"until [ -e {gate} ]; do sleep 0.01; done")
    flags = ["--time_budget=3", "--compilation_timeout=4", "--num_workers=1"]
    flags.append(f"--gin_bindings=launcher_path='{launcher}'")
    with started([*line("train_locally", tmp_path / "out"), *flags], scratch) as process:
        eventually(lambda: mentioning(f"sh {launcher}"))
        os.killpg(process.pid, signal.SIGTSTP)
        time.sleep(5)
        gate.touch()
        os.killpg(process.pid, signal.SIGCONT)
        assert "timed out" not in finish(process, 0)
    PolicyDirectory(tmp_path / "out" / "saved_policy").tflite()
    assert not leftovers(tmp_path)


@pytest.mark.parametrize("name", ["generate_default_trace", "compiler-opt evaluate"])
def test_a_module_that_hangs_is_tried_once(corpus_dir, policy_dir, tmp_path, name):
    launcher = copies.hanging(tmp_path / "hang", "1.o")
    finished = commands.succeed(
        name,
        *([f"--output_dir={tmp_path / 'out'}"] if "evaluate" in name else []),
        data_path=copies.corpus(corpus_dir, tmp_path / "corpus", 4),
        policy_path=policy_dir,
        compilation_timeout=2,
        gin_bindings=f"launcher_path='{launcher}'",
    )
    assert "3 compiled, 1 timed out" in finished.stdout
    assert (tmp_path / "hang.log").read_text() == "\n"
