"""Waiting for processes to reach a state."""

import contextlib
import time

import psutil


def eventually(condition, seconds=120):
    """Returns the first true value of `condition`."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with contextlib.suppress(psutil.Error):
            if value := condition():
                return value
        time.sleep(0.01)
    raise AssertionError("the condition never held")


def ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def mentioning(text):
    """The live processes that have `text` in their arguments."""
    return [
        process
        for process in psutil.process_iter(["cmdline"])
        if str(text) in " ".join(process.info["cmdline"] or ())
    ]
