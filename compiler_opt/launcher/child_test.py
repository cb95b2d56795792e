import os
import signal
import subprocess
import sys

import psutil
import pytest

from compiler_opt.testing.processes import ended, eventually

# Like clang, it removes its output on the first signal, and a second signal kills it.
SLOW_TO_CLEAN_UP = """
import os, signal, time
SIGNALS = (signal.SIGHUP, signal.SIGTERM)
def clean_up(*_):
    for number in SIGNALS:
        signal.signal(number, signal.SIG_DFL)
    os.rename("started", "cleaning")
    time.sleep(1.5)
    os.unlink("cleaning")
    os._exit(1)
for number in SIGNALS:
    signal.signal(number, clean_up)
open("started", "w").close()
time.sleep(60)
"""
ENDS_ITS_CHILD = """
import os, signal, sys, time
from compiler_opt.launcher.child import ProcessGroup
signal.signal(signal.SIGHUP, signal.SIG_IGN)  # As under nohup.
child = ProcessGroup(["sh", "-c", sys.argv[1]], os.environ, {{}}, lambda: None)
while not os.path.exists("started"):
    time.sleep(0.01)
{ending}
"""
EXITS_AT_ONCE = f"{sys.executable} slow.py & wait"
REPEATS_SIGTERM = f"trap 'sleep 0.3; kill $!; wait' TERM; {EXITS_AT_ONCE}"
INTERRUPT = "os.kill(os.getpid(), signal.SIGTERM); time.sleep(0.3); "


@pytest.mark.parametrize(
    ("wrapper", "ending"),
    [
        (EXITS_AT_ONCE, "child.terminate()"),
        (REPEATS_SIGTERM, "child.terminate()"),
        (EXITS_AT_ONCE, INTERRUPT + "child.terminate()"),
        (EXITS_AT_ONCE, INTERRUPT + "child.wait()"),
    ],
    ids=["early wrapper", "like ccache", "interrupt, then terminate", "interrupt, then wait"],
)
def test_a_compiler_behind_a_wrapper_gets_to_clean_up(tmp_path, wrapper, ending):
    (tmp_path / "slow.py").write_text(SLOW_TO_CLEAN_UP)
    command = [sys.executable, "-c", ENDS_ITS_CHILD.format(ending=ending), wrapper]
    subprocess.run(command, cwd=tmp_path, check=True, timeout=50)
    assert os.listdir(tmp_path) == ["slow.py"]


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
            yield launcher, eventually(front_ends)[0]
        finally:
            launcher.kill()


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_a_signal_ends_launcher_and_clang_alike(stuck, number):
    launcher, clang = stuck
    launcher.send_signal(number)
    assert launcher.wait(30) == -number
    eventually(lambda: ended(clang))


def test_job_control_reaches_clang(stuck):
    launcher, clang = stuck
    launcher.send_signal(signal.SIGTSTP)
    both = (clang, psutil.Process(launcher.pid))
    eventually(lambda: all(process.status() == psutil.STATUS_STOPPED for process in both))
    launcher.send_signal(signal.SIGCONT)
    eventually(lambda: clang.status() != psutil.STATUS_STOPPED)


def test_does_not_wait_for_what_a_wrapper_leaves_running(project):
    project.script("wrapper", 'sleep 600 & clang++ "$@"')
    assert project.compile("$L ./wrapper") == project.compile("$L clang++")
