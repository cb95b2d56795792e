import concurrent.futures
import contextlib
import os
import signal
import threading

import pytest

from compiler_opt.errors import UserError
from compiler_opt.process.cancellation import Cancelled
from compiler_opt.rollout.crew import Crew

# Far more than a pipe holds.
LARGE = 50_000_000


@pytest.fixture
def crew(manager, toolchain):
    with contextlib.closing(Crew(manager.scratch, toolchain, 2, 1000)) as crew:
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


@pytest.mark.parametrize("death", [die, die_while_answering])
def test_a_death_halfway_through_a_message_ends_all_waiting(crew, death):
    futures = [crew.submit(each, bytes(LARGE)) for each in (sleep, death, sleep, sleep)]
    for future in (futures[0], futures[-1], crew.submit(sleep)):
        with pytest.raises(concurrent.futures.BrokenExecutor):
            future.result(60)


def test_an_error_reaches_the_caller_and_closing_ends_the_rest(crew):
    sleeping = crew.submit(sleep)
    with pytest.raises(UserError, match="as raised"):
        crew.submit(complain, "as raised").result(60)
    crew.close()
    assert isinstance(sleeping.exception(60), Cancelled)
