"""One run of the user's command, whose output is held back in case it has to run again."""

import fcntl
import os
from _collections_abc import Callable

from compiler_opt.clang import channel, passes
from compiler_opt.errors import UserError
from compiler_opt.launcher import messages, temporary
from compiler_opt.launcher.child import BROKEN_PIPE, INTERRUPT, ProcessGroup

# Clang reaches the temporary folder through this descriptor. That keeps the command the same from
# run to run, for caches and for objects that record it.
_FOLDER_DESCRIPTOR = 231
_STREAM_NAMES = {1: ("/dev/stdout", "/fd/1"), 2: ("/dev/stderr", "/fd/2")}


def can_capture(stream: int, words: list[str]) -> bool:
    """A stream that the command opens by name must stay what it is."""
    return not any(word.endswith(_STREAM_NAMES[stream]) for word in words)


class Attempt:
    """Attributes:
    status: the exit status, or minus the signal that ended the command.
    interrupted: whether the launcher itself was told to end meanwhile.
    """

    def __init__(
        self, words: list[str], capture_all: bool = False, environment: dict[str, str] | None = None
    ) -> None:
        self.status = 0
        self.interrupted = False
        self._words = words
        self._environment = {**os.environ, **(environment or {})}
        self._captures = {
            stream: temporary.unnamed_file()
            for stream in _STREAM_NAMES
            if capture_all or can_capture(stream, words)
        }
        self._printed: dict[int, bytes] = {}

    def run(
        self, inherited: list[int], serve: Callable[[], None], on_exit: Callable[[], None]
    ) -> None:
        """Calls `serve` while the command runs. If that raises, the command is ended."""
        descriptors = {each: each for each in inherited} | self._captures
        try:
            child = ProcessGroup(self._words, self._environment, descriptors, on_exit)
            try:
                serve()
            except BaseException:
                child.terminate()
                if not child.interrupted:
                    raise
                self.status = -INTERRUPT
            else:
                self.status = child.wait()
            self.interrupted = child.interrupted
        finally:
            for stream, capture in self._captures.items():
                with open(capture, "rb") as file:
                    file.seek(0)
                    self._printed[stream] = file.read()

    @property
    def printed(self) -> bytes:
        return b"".join(self._printed.values())

    def take_listing(self) -> passes.Listing:
        """Removes the listing of passes from what the command printed."""
        listing, self._printed[2] = passes.split_listing(self._printed.get(2, b""))
        return listing

    def show(self) -> int:
        """Passes on what the command printed, and returns its status."""
        messages.write(2, self._printed.get(2, b""))
        try:
            with open(1, "wb", closefd=False) as stream:
                stream.write(self._printed.get(1, b""))
        except BrokenPipeError:
            return -BROKEN_PIPE
        except OSError as error:
            raise UserError(f"cannot write to standard output: {error.strerror}") from None
        return self.status


def run(words: list[str], capture_all: bool = False) -> Attempt:
    attempt = Attempt(words, capture_all)
    attempt.run([], lambda: None, lambda: None)
    return attempt


class ChannelFolder:
    """A temporary folder for the channel and the IR dumps. A context manager.

    Attributes:
        path: its real name.
        for_clang: a name that is the same in every run. It works in the launcher too.
    """

    def __init__(self) -> None:
        self.path = temporary.new_folder()
        try:
            self._descriptor = _at_fixed_number(os.open(self.path, os.O_RDONLY))
        except OSError:
            os.rmdir(self.path)
            raise
        self.for_clang = f"/dev/fd/{self._descriptor}"

    def __enter__(self) -> "ChannelFolder":
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._descriptor)
        temporary.remove(self.path)

    def converse(
        self,
        words: list[str],
        name: str,
        advisor: channel.AdvisorFactory,
        allocate: channel.AllocationFactory,
        environment: dict[str, str],
    ) -> Attempt:
        """Runs `words`, which make LLVM ask on the channel `name` in this folder."""
        with channel.Channel(self.path, False, name) as line:
            attempt = Attempt(words, environment=environment)
            inherited = [*line.clang_ends, self._descriptor]
            attempt.run(inherited, lambda: line.serve(advisor, allocate), line.stop_waiting)
        return attempt


def _at_fixed_number(descriptor: int) -> int:
    try:
        moved = fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, _FOLDER_DESCRIPTOR)
    except OSError:
        return descriptor  # The limit on descriptors is lower.
    os.close(descriptor)
    return moved
