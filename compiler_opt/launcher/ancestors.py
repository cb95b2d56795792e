"""The processes that the launcher runs under."""

import os
from _collections_abc import Iterator


def ancestors() -> Iterator[tuple[int, str]]:
    """The number and the program's file name of each, starting with the parent."""
    process = os.getppid()
    try:
        while process > 1:
            yield process, os.path.basename(os.readlink(f"/proc/{process}/exe"))
            process = int(status_of(process)[1])
    except OSError:
        return  # Another user's process, such as sudo or sshd, is above the build.


def status_of(process: int) -> list[bytes]:
    """The fields of /proc/PID/stat that follow the name: the state, the parent, and so on."""
    with open(f"/proc/{process}/stat", "rb") as status:
        return status.read().rpartition(b")")[2].split()
