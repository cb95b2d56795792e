"""Temporary files and folders, also where `TMPDIR` is of no use. `tempfile` is slow to import."""

import os

# The working directory is the last resort.
_PLACES = ("/tmp", "/var/tmp", "/dev/shm")


def new_folder() -> str:
    name = f"compiler-opt-cc-{os.urandom(8).hex()}"
    for parent in filter(None, (os.environ.get("TMPDIR"), *_PLACES)):
        try:
            os.mkdir(f"{parent}/{name}", 0o700)
        except OSError:
            continue
        return os.path.abspath(f"{parent}/{name}")
    os.mkdir(name, 0o700)
    return os.path.abspath(name)


def remove(folder: str) -> None:
    """As far as it can: a process that is being ended may still write there."""
    try:
        for name in os.listdir(folder):
            try:
                os.unlink(f"{folder}/{name}")
            except IsADirectoryError:
                remove(f"{folder}/{name}")
        os.rmdir(folder)
    except OSError:
        return


def unnamed_file() -> int:
    # A full disk cannot lose what is in memory, but conda-forge's Python lacks this function.
    if hasattr(os, "memfd_create"):
        return os.memfd_create("compiler-opt-cc")
    folder = new_folder()
    try:
        return os.open(f"{folder}/file", os.O_RDWR | os.O_CREAT, 0o600)
    finally:
        remove(folder)
