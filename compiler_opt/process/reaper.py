"""Cleans up after a process that died without the chance to do so itself.

A clang whose channel closes spins for ever, and `kill -9` runs no handler. So every child carries
its owner's token in its environment, and a small shell waits on a pipe that only the owner holds.
If the pipe closes without a goodbye, the shell runs this module, which ends whatever carries the
token. Nothing has to be registered, so no child can start unnoticed.
"""

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

OWNER_VARIABLE = "COMPILER_OPT_OWNER"


class Reaper:
    """Owns a scratch folder, and the processes that are started with `environment`."""

    def __init__(self) -> None:
        self.scratch = Path(tempfile.mkdtemp(prefix="compiler-opt-")).resolve()
        self.environment = {**os.environ, OWNER_VARIABLE: str(self.scratch)}
        self._shell = subprocess.Popen(
            ["/bin/sh", "-c", 'read _ || exec "$@"', "sh", sys.executable, __file__, self.scratch],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
            # If this process has an owner too, that one's reaper must not end ours.
            env={**os.environ, OWNER_VARIABLE: ""},
        )

    def close(self) -> None:
        shutil.rmtree(self.scratch, ignore_errors=True)
        self._shell.communicate(b"\n")


def _reap(scratch: str) -> None:
    import psutil

    def owned() -> list[psutil.Process]:
        return [
            process
            for process in psutil.process_iter(["environ"])
            if (process.info["environ"] or {}).get(OWNER_VARIABLE) == scratch
        ]

    # Looking again catches a child that was forked while its parent was being killed.
    while orphans := owned():
        for orphan in orphans:
            with contextlib.suppress(psutil.NoSuchProcess):
                orphan.kill()
    shutil.rmtree(scratch, ignore_errors=True)


if __name__ == "__main__":
    _reap(sys.argv[1])
