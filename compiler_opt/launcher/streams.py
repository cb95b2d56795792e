"""Prepares the launcher's descriptors so that the user's command can run more than once."""

import os
import stat


def open_standard() -> None:
    """A closed stream gets /dev/null, as in clang. Else one of our pipes would take its number."""
    for stream in range(3):
        try:
            os.fstat(stream)
        except OSError:
            os.set_inheritable(os.open(os.devnull, os.O_RDWR), True)


def rereadable(path: str) -> str:
    """A name for the same input that can be read twice. What a pipe holds is copied to memory."""
    try:
        status = os.fstat(0) if path == "-" else os.stat(path)
    except (OSError, ValueError):
        return path  # Clang will say what is wrong with it.
    if path != "-" and (stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode)):
        return path
    copy = os.memfd_create("input", 0)
    with open(0 if path == "-" else path, "rb", closefd=path != "-") as original:
        content = original.read()
    with open(copy, "wb", closefd=False) as file:
        file.write(content)
    number = "0" if path in ("-", "/dev/stdin") else path.removeprefix("/dev/fd/")
    if not number.isdigit():
        return f"/dev/fd/{copy}"
    os.dup2(copy, int(number))
    os.close(copy)
    return path


def rewind(sources: list[str]) -> None:
    if "-" in sources:
        os.lseek(0, 0, os.SEEK_SET)
