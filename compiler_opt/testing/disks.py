"""A real file system that a test can fill. A user namespace lets anyone mount one."""

import contextlib
import dataclasses
import subprocess
from pathlib import Path


@dataclasses.dataclass(frozen=True)
class Disk:
    # Where it is for commands that start with `prefix`, and where it is for the test.
    path: Path
    view: Path
    prefix: list[str]

    def fill(self, leave=0):
        """Takes all the space but `leave` bytes."""
        with (self.view / "filler").open("ab", buffering=0) as filler:
            with contextlib.suppress(OSError):
                while filler.write(bytes(1 << 20)):
                    pass
            filler.truncate(max(0, filler.tell() - leave))

    def free(self):
        (self.view / "filler").unlink()


@contextlib.contextmanager
def small(path):
    path.mkdir()
    script = 'mount -t tmpfs -o size=16m disk "$0" && echo && exec cat'
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline(), "this test needs user namespaces"
        prefix = ["nsenter", f"--target={holder.pid}", "-U", "-m", "--preserve-credentials"]
        yield Disk(path, Path(f"/proc/{holder.pid}/root{path}"), prefix)
