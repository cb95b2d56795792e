import concurrent.futures
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from compiler_opt.process.cancellation import (
    CancellationManager,
    Cancelled,
    ProcessFailed,
    TimedOut,
)
from compiler_opt.testing.processes import ended, eventually

WITH_GRANDCHILD = ["sh", "-c", "sleep 600 & echo $!; wait"]


def grandchild(process):
    return psutil.Process(int(process.stdout.readline()))


def test_output_and_failure(manager):
    assert manager.run(["echo", "hello"]) == b"hello\n"
    with pytest.raises(ProcessFailed, match="sh exited with status 3\nthe cause"):
        manager.run(["sh", "-c", "echo the cause >&2; exit 3"])
    with pytest.raises(ProcessFailed, match="cannot run /no/such/tool"):
        manager.run(["/no/such/tool"])


def test_a_timeout_ends_the_whole_tree(manager):
    with (
        pytest.raises(TimedOut),
        manager.start(WITH_GRANDCHILD, 1, stdout=subprocess.PIPE) as shell,
    ):
        sleeper = grandchild(shell)
    eventually(lambda: ended(sleeper))


def test_cancelling_ends_the_whole_tree_and_refuses_work(manager):
    with pytest.raises(Cancelled), manager.start(WITH_GRANDCHILD, stdout=subprocess.PIPE) as shell:
        sleeper = grandchild(shell)
        manager.cancel()
    eventually(lambda: ended(sleeper))
    with pytest.raises(Cancelled):
        manager.run(["true"])


def test_an_interrupt_ends_the_whole_tree(manager):
    with (
        pytest.raises(KeyboardInterrupt),
        manager.start(WITH_GRANDCHILD, stdout=subprocess.PIPE) as shell,
    ):
        sleeper = grandchild(shell)
        raise KeyboardInterrupt
    eventually(lambda: ended(sleeper))


def test_a_pause_holds_new_processes_and_their_clocks(manager):
    manager.pause()
    with concurrent.futures.ThreadPoolExecutor() as threads:
        result = threads.submit(manager.run, ["sh", "-c", "sleep 0.1; echo done"], 1.5)
        time.sleep(2)
        assert not result.done()
        manager.resume()
        assert result.result() == b"done\n"


def test_a_pause_stops_running_processes(manager):
    with pytest.raises(Cancelled), manager.start(WITH_GRANDCHILD, stdout=subprocess.PIPE) as shell:
        sleeper = grandchild(shell)
        manager.pause()
        eventually(lambda: sleeper.status() == psutil.STATUS_STOPPED)
        manager.resume()
        eventually(lambda: sleeper.status() == psutil.STATUS_SLEEPING)
        manager.cancel()


def test_killing_the_owner_leaves_no_process_and_no_scratch():
    script = (
        "from compiler_opt.process.cancellation import *\n"
        "manager = CancellationManager()\n"
        "print(manager.scratch, flush=True)\n"
        f"with manager.start({WITH_GRANDCHILD}, stdout=None): pass"
    )
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as owner:
        scratch = Path(owner.stdout.readline().decode().strip())
        sleeper = grandchild(owner)
        owner.kill()
    eventually(lambda: ended(sleeper) and not scratch.exists())


def test_scratch_goes_with_the_manager():
    with CancellationManager() as manager:
        (manager.scratch / "file").touch()
    assert not manager.scratch.exists()
