"""Runs the compiler so that the build cannot tell it from the launcher: same signals, same end."""

import _signal  # `signal` wraps this in enums, which takes 3 ms of every compile.
import errno
import fcntl
import os
import select
import time
from _collections_abc import Callable, Mapping

from compiler_opt.errors import UserError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

INTERRUPT = _signal.SIGINT
BROKEN_PIPE = _signal.SIGPIPE

_FORWARDED = (_signal.SIGHUP, _signal.SIGINT, _signal.SIGQUIT, _signal.SIGTERM)
_IGNORED_BY_PYTHON = (_signal.SIGPIPE, _signal.SIGXFSZ)
# Not SIGTERM: ccache sends that on, and a second signal kills clang before it has cleaned up.
_PLEASE_END = _signal.SIGHUP
# Long enough for a loaded machine. Only a process that ignores the signal makes us wait it out.
_GRACE_SECONDS = 10


class ProcessGroup:
    """A process and its descendants, none of which outlives the launcher.

    A clang whose channel closes spins for ever, and `kill -9` runs no handler. So the child gets a
    process group of its own and the read end of a pipe that only the launcher can write to. When
    that pipe closes, the kernel sends the group its "ready to read" signal, here set to SIGKILL.
    """

    def __init__(
        self,
        words: list[str],
        environment: Mapping[str, str],
        descriptors: Mapping[int, int],
        on_exit: Callable[[], None],
    ) -> None:
        """`descriptors` maps each number that the child sees to the launcher's own."""
        lifeline, self._lifeline = os.pipe()
        actions = [
            (os.POSIX_SPAWN_DUP2, ours, theirs)
            for theirs, ours in {lifeline: lifeline, **descriptors}.items()
        ]
        kept = [ours for _, ours, theirs in actions if ours == theirs]
        for descriptor in kept:
            os.set_inheritable(descriptor, True)
        self._on_exit = on_exit
        self._reaped = False
        # Whether the launcher was told to end, and passed that on.
        self.interrupted = False
        self._far_end = lifeline
        # Signals wait until there is a child to pass them to.
        mask = _signal.pthread_sigmask(_signal.SIG_BLOCK, (*_FORWARDED, _signal.SIGCHLD))
        handlers = {**dict.fromkeys(_FORWARDED, self._forward), _signal.SIGTSTP: self._suspend}
        _signal.signal(_signal.SIGCHLD, self._notice_exit)
        try:
            self._pid = os.posix_spawnp(
                words[0],
                words,
                environment,
                file_actions=actions,
                setpgroup=0,  # Not every build of Python has setsid.
                setsigmask=mask,
                setsigdef=(*_IGNORED_BY_PYTHON, _PLEASE_END),
            )
        except OSError as error:
            self._reaped = True
            _signal.pthread_sigmask(_signal.SIG_SETMASK, mask)
            raise _cannot_run(words[0], error) from None
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -self._pid)
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, _signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
        for number, handler in handlers.items():
            if _signal.getsignal(number) != _signal.SIG_IGN:
                _signal.signal(number, handler)
        _signal.pthread_sigmask(_signal.SIG_SETMASK, mask)

    def terminate(self) -> None:
        """Ends the command, and lets clang remove its unfinished output first."""
        if not self.interrupted:
            os.killpg(self._pid, _PLEASE_END)
        self._kill_after_grace()
        self._reap()

    def wait(self) -> int:
        """The exit status, or minus the signal that ended the process."""
        self._has_exited(blocking=True)
        if self.interrupted:
            self._kill_after_grace()
        else:
            os.close(self._lifeline)
            os.close(self._far_end)
        return self._reap()

    def _kill_after_grace(self) -> None:
        """Waits for all descendants, because a wrapper may exit long before its clang does."""
        # Each descendant holds the read end. The write end reports an error once nobody does.
        os.close(self._far_end)
        all_gone = select.poll()
        all_gone.register(self._lifeline, select.POLLERR)
        deadline = time.monotonic() + _GRACE_SECONDS
        while not (all_gone.poll(0) and self._has_exited()) and time.monotonic() < deadline:
            time.sleep(0.001)
        os.killpg(self._pid, _signal.SIGKILL)
        os.close(self._lifeline)

    def _reap(self) -> int:
        # The handlers stay: Python prints a traceback if one goes while its signal is pending.
        self._reaped = True
        return os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])

    def _forward(self, number: int, _frame: object = None) -> None:
        self.interrupted |= number in _FORWARDED
        if not self._reaped:
            os.killpg(self._pid, number)
        elif number in _FORWARDED:
            exit_like(-number)

    def _suspend(self, *_: object) -> None:
        self._forward(_signal.SIGSTOP)
        os.kill(os.getpid(), _signal.SIGSTOP)
        self._forward(_signal.SIGCONT)

    def _notice_exit(self, *_: object) -> None:
        if not self._reaped and self._has_exited():
            self._on_exit()

    def _has_exited(self, blocking: bool = False) -> bool:
        options = os.WEXITED | os.WNOWAIT | (0 if blocking else os.WNOHANG)
        return os.waitid(os.P_PID, self._pid, options) is not None


def become(words: list[str]) -> "NoReturn":
    """Replaces the launcher by the command."""
    for number in _IGNORED_BY_PYTHON:
        _signal.signal(number, _signal.SIG_DFL)
    try:
        os.execvp(words[0], words)
    except OSError as error:
        raise _cannot_run(words[0], error) from None


def exit_like(status: int) -> None:
    """Ends the launcher with a status from `ProcessGroup.wait`, without Python's slow shutdown."""
    if status < 0:
        import resource

        # The launcher's core file would replace the compiler's.
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if -status != _signal.SIGKILL:
            _signal.signal(-status, _signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    os._exit(status if status >= 0 else 128 - status)


def _cannot_run(program: str, error: OSError) -> Exception:
    if error.errno == errno.EMFILE:
        return error
    return UserError(f"cannot run {program}: {error.strerror}. Install it, or give its full path.")
