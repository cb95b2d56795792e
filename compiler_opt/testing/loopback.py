"""A real Dask scheduler and workers on this machine, started as the manual says."""

import contextlib
import json
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence

from compiler_opt.errors import UserError
from compiler_opt.process.cancellation import CancellationManager, ProcessFailed

# Dask serves HTTP on every interface even with --no-dashboard, unless it is given an address.
_ON_LOOPBACK = ("--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0")
_START_SECONDS = 60


class Loopback(contextlib.ExitStack):
    """A context manager. Whatever it started ends with it."""

    def __init__(self, manager: CancellationManager, options: Sequence[str] = ()) -> None:
        """`options` go to the scheduler and to each worker."""
        super().__init__()
        self._manager = manager
        self._options = options
        self.folder = self.enter_context(manager.scratch_folder())
        contact = self.folder / "scheduler.json"
        self.scheduler = self._dask(["scheduler", "--port=0", f"--scheduler-file={contact}"], {})
        deadline = time.monotonic() + _START_SECONDS
        while self.scheduler.poll() is None and time.monotonic() < deadline:
            with contextlib.suppress(OSError, ValueError):
                self.address: str = json.loads(contact.read_bytes())["address"]
                return
            time.sleep(0.05)
        self.close()
        raise UserError("`dask scheduler` did not start. Run it by hand to see why.")

    def add_worker(
        self, *options: str, environment: Mapping[str, str] | None = None
    ) -> subprocess.Popen[bytes]:
        return self._dask(["worker", self.address, *options], environment or {})

    def _dask(
        self, arguments: Sequence[str], environment: Mapping[str, str]
    ) -> subprocess.Popen[bytes]:
        command = [sys.executable, "-m", "dask", *arguments, *_ON_LOOPBACK, *self._options]

        @contextlib.contextmanager
        def running() -> Iterator[subprocess.Popen[bytes]]:
            variables = {"TMPDIR": str(self.folder), **environment}
            with (
                contextlib.suppress(ProcessFailed),
                self._manager.start(command, float("inf"), env=variables, cwd=self.folder) as dask,
            ):
                yield dask
                dask.kill()

        return self.enter_context(running())
