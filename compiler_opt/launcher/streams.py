"""Prepares the launcher's descriptors so that the user's command can run more than once."""

import fcntl
import os
import stat

from compiler_opt.launcher import temporary

_DESCRIPTOR_PATHS = ("/dev/fd/", "/proc/self/fd/")


def open_standard() -> None:
    """A closed stream gets /dev/null, as in clang. Else one of our pipes would take its number."""
    for stream in range(3):
        try:
            os.fstat(stream)
        except OSError:
            os.set_inheritable(os.open(os.devnull, os.O_RDWR), True)


def make_rereadable(words: list[str], reads_stdin: bool = False) -> None:
    """Puts a copy in place of each pipe that the words name by its descriptor, as `<(...)` does."""
    numbers = {0} if reads_stdin else set()
    for word in words:
        if "/dev/stdin" in word:
            numbers.add(0)
        for prefix in _DESCRIPTOR_PATHS:
            for rest in word.split(prefix)[1:]:
                if digits := rest[: len(rest) - len(rest.lstrip("0123456789"))]:
                    numbers.add(int(digits))
    for number in numbers:
        if (number == 0 and reads_stdin) or _is_input_pipe(number):
            copy = temporary.unnamed_file()
            with open(number, "rb", closefd=False) as original, open(copy, "wb") as file:
                file.write(original.read())
                file.flush()
                os.dup2(copy, number)
            os.lseek(number, 0, os.SEEK_SET)


def named_pipe(words: list[str]) -> str | None:
    """A FIFO among the files that the words name. It has no copy that could go by its name."""
    for word in words:
        path = word.rpartition("=")[2].rpartition(",")[2].removeprefix("@")
        try:
            if not path.startswith(("/dev/", "/proc/")) and stat.S_ISFIFO(os.stat(path).st_mode):
                return path
        except (OSError, ValueError):
            continue
    return None


def rewind(sources: list[str]) -> None:
    if "-" in sources:
        os.lseek(0, 0, os.SEEK_SET)


def _is_input_pipe(number: int) -> bool:
    try:
        is_input = fcntl.fcntl(number, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY
        return is_input and stat.S_ISFIFO(os.fstat(number).st_mode)
    except (OSError, OverflowError):
        return False
