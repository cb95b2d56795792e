"""What the launcher tells the user."""

import fcntl
import os

from compiler_opt.errors import UserError
from compiler_opt.launcher.ancestors import ancestors, status_of
from compiler_opt.policy import files

_BUILD_TOOLS = ("make", "gmake", "bmake", "ninja", "ninja-build", "samu", "cmake", "xargs")
_SHELLS = ("sh", "bash", "dash", "zsh", "ksh", "busybox")
_START_TIME = 19

STRICT = "--strict"

_said: set[str] = set()
_diverted_to: list[str] = []
# The launcher's own flag, if it was given.
strict_flag: list[str] = []


class StrictError(UserError):
    """A warning under --strict. Each one says that the policy does not apply as it was measured."""


def be_strict() -> None:
    strict_flag[:] = [STRICT]


def cache_folder() -> str:
    return f"{os.environ.get('XDG_CACHE_HOME') or os.path.expanduser('~/.cache')}/compiler-opt"


def write(descriptor: int, content: bytes) -> None:
    try:
        with open(descriptor, "wb", closefd=False) as stream:
            stream.write(content)
    except OSError:
        pass  # Nobody reads the stream, which is no reason to fail a build.


def say(kind: str, message: str) -> None:
    write(2, os.fsencode(f"compiler-opt-cc: {kind}: {message}\n"))


def warn(message: str) -> None:
    if strict_flag:
        raise StrictError(f"{STRICT} does not allow this: {message}")
    say("warning", message)


def warn_once(message: str) -> None:
    """Warns, unless another command of the same build has said the same."""
    if message in _said:
        return
    _said.add(message)
    for path in _diverted_to:
        with open(path, "ab") as file:
            file.write(os.fsencode(message) + b"\0")
        return
    try:
        if not strict_flag and (build := _build()) and not _is_first(build, message):
            return
    except OSError:
        pass  # Without a place to remember it, every command warns.
    warn(message)


def divert(path: str) -> None:
    """Makes `warn_once` append to that file, for another process to `pass_on`."""
    _diverted_to.append(path)


def pass_on(path: str) -> None:
    for message in filter(None, (files.read(*os.path.split(path)) or b"").split(b"\0")):
        warn_once(os.fsdecode(message))


def _build() -> bytes | None:
    """Identifies the outermost build tool above the launcher, or else the script that runs it."""
    above = list(ancestors())
    found = [process for process, program in above if program in _BUILD_TOOLS]
    # A command that is typed at a prompt leads a process group, and is a build by itself.
    if not found and above and above[0][1] in _SHELLS and os.getpgrp() != os.getpid():
        found = [above[0][0]]
    return b"%d %s" % (found[-1], status_of(found[-1])[_START_TIME]) if found else None


def _is_first(build: bytes, message: str) -> bool:
    """One small file per message holds the last build that saw it."""
    os.makedirs(cache_folder(), exist_ok=True)
    path = f"{cache_folder()}/warned-{files.digest(os.fsencode(message)).hex()}"
    with open(path, "a+b") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.seek(0)
        if file.read() == build:
            return False
        file.truncate(0)
        file.write(build)
    return True
