"""The wheel without extras, on the newest supported Python, as buildbot/setup.sh installs it."""

import functools
import os
import subprocess
import sysconfig
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]


@functools.cache
def scripts():
    """The folder with its commands. The first call brings it up to date with the checkout."""
    script = "source buildbot/setup.sh; need_light_install"
    path = f"{sysconfig.get_path('scripts')}:{os.environ['PATH']}"
    command = ["bash", "-euo", "pipefail", "-c", script]
    subprocess.run(command, cwd=CHECKOUT, env={**os.environ, "PATH": path}, check=True)
    return CHECKOUT / ".venv-light" / "bin"


def environment():
    """Its commands come first on PATH, and cannot import the checkout."""
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    return {**variables, "PATH": f"{scripts()}:{os.environ['PATH']}"}


def run(line, *arguments, cwd):
    """`line` is split at spaces, and the `arguments` follow as they are."""
    script, *words = line.split()
    command = [scripts() / script, *words, *arguments]
    finished = subprocess.run(
        command, cwd=cwd, env=environment(), capture_output=True, text=True, timeout=300
    )
    # A newer Python or NumPy shows what it will remove next as a warning.
    assert "Traceback" not in finished.stderr, finished.stderr
    assert "Warning: " not in finished.stderr, finished.stderr
    return finished


def succeed(line, *arguments, cwd):
    finished = run(line, *arguments, cwd=cwd)
    assert finished.returncode == 0, finished.stderr
    return finished
