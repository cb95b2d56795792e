import contextlib
import os
import signal
import subprocess
import sys
import threading

import psutil
import pytest

from compiler_opt.errors import UserError
from compiler_opt.process.cancellation import Cancelled
from compiler_opt.process.pool import ProcessPool
from compiler_opt.testing.processes import ended, eventually

# Far more than a pipe holds.
LARGE = 50_000_000


@pytest.fixture
def processes(manager):
    with contextlib.closing(ProcessPool(manager.scratch, 2, 1000)) as processes:
        yield processes


def die(*_):
    os.kill(os.getpid(), signal.SIGKILL)


class Fuse:
    """Kills its process just after it has been pickled."""

    def __reduce__(self):
        threading.Timer(0.002, die).start()
        return int, ()


def die_while_answering(*_):
    return [bytes(LARGE), Fuse()]


def sleep(manager, *_):
    manager.run(["sleep", "1000"])


def complain(_, text):
    raise UserError(text)


def die_once(_, death, mark, payload):
    if mark.exists():
        return len(payload)
    mark.touch()
    return death()


def pid(_):
    return os.getpid()


@pytest.mark.parametrize("death", [die, die_while_answering])
def test_a_job_runs_again_after_a_death_even_halfway_through_a_message(processes, tmp_path, death):
    sleeping = processes.submit(sleep)
    assert processes.submit(die_once, death, tmp_path / "died", bytes(LARGE)).result(60) == LARGE
    assert not sleeping.done()


def test_a_job_that_always_kills_its_process_is_an_error_and_the_next_one_runs(processes):
    with pytest.raises(UserError, match=r"3 worker processes .* ran this job.* by signal 9"):
        processes.submit(die).result(60)

    idle = psutil.Process(processes.submit(pid).result(60))
    idle.kill()
    eventually(lambda: ended(idle))
    assert processes.submit(pid).result(60) != idle.pid


def test_an_error_reaches_the_caller_and_closing_ends_the_rest(processes):
    sleeping = processes.submit(sleep)
    with pytest.raises(UserError, match="as raised"):
        processes.submit(complain, "as raised").result(60)
    processes.close()
    assert isinstance(sleeping.exception(60), Cancelled)


def test_a_fatal_job_can_have_a_result(processes):
    assert "3 worker processes" in processes.submit(die, if_fatal=str).result(60)


def test_a_worker_loads_nothing_of_its_parents_script(tmp_path):
    (tmp_path / "job.py").write_text("import sys\ndef modules(_): return list(sys.modules)")
    (tmp_path / "main.py").write_text(
        "import pathlib, numpy, job\n"
        "from compiler_opt.process.pool import ProcessPool\n"
        "pool = ProcessPool(pathlib.Path(__file__).parent, 1)\n"
        "print(*pool.submit(job.modules).result())\n"
        "pool.close()"
    )
    loaded = subprocess.check_output([sys.executable, tmp_path / "main.py"], text=True).split()
    assert "job" in loaded and "numpy" not in loaded
