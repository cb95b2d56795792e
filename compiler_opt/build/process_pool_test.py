import contextlib
import os
import signal
import threading

import psutil
import pytest

from compiler_opt.build.process_pool import ProcessPool
from compiler_opt.errors import UserError
from compiler_opt.process.cancellation import Cancelled
from compiler_opt.testing.processes import ended, eventually

# Far more than a pipe holds.
LARGE = 50_000_000


@pytest.fixture
def crew(manager, toolchain):
    with contextlib.closing(ProcessPool(manager.scratch, toolchain, 2, 1000)) as crew:
        yield crew


def die(*_):
    os.kill(os.getpid(), signal.SIGKILL)


class Fuse:
    """Kills its process just after it has been pickled."""

    def __reduce__(self):
        threading.Timer(0.002, die).start()
        return int, ()


def die_while_answering(*_):
    return [bytes(LARGE), Fuse()]


def sleep(runner, *_):
    runner.manager.run(["sleep", "1000"])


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
def test_a_job_runs_again_after_a_death_even_halfway_through_a_message(crew, tmp_path, death):
    sleeping = crew.submit(sleep)
    assert crew.submit(die_once, death, tmp_path / "died", bytes(LARGE)).result(60) == LARGE
    assert not sleeping.done()


def test_a_job_that_always_kills_its_process_is_an_error_and_the_next_one_runs(crew):
    with pytest.raises(UserError, match=r"3 worker processes .* ran this job.* by signal 9"):
        crew.submit(die).result(60)

    idle = psutil.Process(crew.submit(pid).result(60))
    idle.kill()
    eventually(lambda: ended(idle))
    assert crew.submit(pid).result(60) != idle.pid


def test_an_error_reaches_the_caller_and_closing_ends_the_rest(crew):
    sleeping = crew.submit(sleep)
    with pytest.raises(UserError, match="as raised"):
        crew.submit(complain, "as raised").result(60)
    crew.close()
    assert isinstance(sleeping.exception(60), Cancelled)
