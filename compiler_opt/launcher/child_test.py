import os
import signal
import subprocess
import time

import psutil
import pytest


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return result


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.fixture(params=["", "ccache"])
def stuck(project, request):
    """A launcher whose clang waits for a header, and that clang."""
    os.mkfifo(project.folder / "never.h")
    command = f"exec $L {request.param} clang++ -Oz -fno-integrated-cc1 -c waits.cc"
    (project.folder / "waits.cc").write_text('#include "never.h"\n')
    with subprocess.Popen(["bash", "-c", command], cwd=project.folder) as launcher:

        def front_ends():
            children = psutil.Process(launcher.pid).children(recursive=True)
            return [child for child in children if "-cc1" in child.cmdline()]

        try:
            yield launcher, wait_until(front_ends)[0]
        finally:
            launcher.kill()


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_a_signal_ends_launcher_and_clang_alike(stuck, number):
    launcher, clang = stuck
    launcher.send_signal(number)
    assert launcher.wait(30) == -number
    wait_until(lambda: has_ended(clang))


def test_job_control_reaches_clang(stuck):
    launcher, clang = stuck
    launcher.send_signal(signal.SIGTSTP)
    both = (clang, psutil.Process(launcher.pid))
    wait_until(lambda: all(process.status() == psutil.STATUS_STOPPED for process in both))
    launcher.send_signal(signal.SIGCONT)
    wait_until(lambda: clang.status() != psutil.STATUS_STOPPED)


def test_does_not_wait_for_what_a_wrapper_leaves_running(project):
    project.script("wrapper", 'sleep 600 & clang++ "$@"')
    assert project.compile("$L ./wrapper") == project.compile("$L clang++")
