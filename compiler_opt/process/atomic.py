"""Outputs that are whole or absent, whenever the process is killed."""

import contextlib
import ctypes
import errno
import fcntl
import os
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

from compiler_opt.errors import UserError, explain

_AT_FDCWD = -100
_RENAME_EXCHANGE = 2


def _beside(path: Path) -> Path:
    # A fixed name, so that the next run overwrites what a power cut left.
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f".{path.name}.partial")


@contextlib.contextmanager
def temporary(path: Path) -> Iterator[Path]:
    """Removes the file or folder `path` when the block ends, also if the process is killed."""
    # `kill -9` runs no handler, so a shell waits on a pipe that only this process holds.
    script = ["/bin/sh", "-c", 'read _ || rm -rf -- "$0"', str(path.absolute())]
    quiet = subprocess.DEVNULL
    guard = subprocess.Popen(
        script, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, start_new_session=True
    )
    try:
        yield path
    finally:
        guard.communicate(None if os.path.lexists(path) else b"\n")


@contextlib.contextmanager
def _writing(path: Path, partial: Path) -> Iterator[None]:
    """Errors name the user's `path`, not our hidden one."""
    try:
        yield
    except OSError as error:
        if error.filename and not Path(os.fsdecode(error.filename)).is_relative_to(partial):
            raise
        raise UserError(f"cannot write {path}: {explain(error)}") from error


@contextlib.contextmanager
def new_file(path: Path) -> Iterator[Path]:
    """Yields a path to write, which replaces `path` if the block succeeds.

    Other runs cannot write `path` meanwhile.
    """
    if path.exists() and not path.is_file() and not path.is_dir():
        yield path  # A device or pipe such as /dev/stdout must be written, not replaced.
        return
    path = path.resolve()
    partial = _beside(path)
    with _writing(path, partial), _locked(partial, os.O_WRONLY | os.O_CREAT, path):
        os.truncate(partial, 0)
        with temporary(partial):
            yield partial
            partial.replace(path)


def write(path: Path, content: bytes | str) -> None:
    with new_file(path) as partial:
        partial.write_bytes(os.fsencode(content))


@contextlib.contextmanager
def new_directory(path: Path, keep_others: bool = False) -> Iterator[Path]:
    """Yields an empty folder to fill, which replaces `path` if the block succeeds.

    With `keep_others`, the old folder's entries stay unless the new one has their names.
    """
    path = path.resolve()
    partial = _beside(path)
    shutil.rmtree(partial, ignore_errors=True)
    with _writing(path, partial), temporary(partial):
        partial.mkdir()
        yield partial
        if path.is_dir():
            if keep_others:
                written = {entry.name for entry in partial.iterdir()}
                shutil.copytree(
                    path,
                    partial,
                    symlinks=True,
                    ignore=lambda folder, _: written if folder == str(path) else (),
                    dirs_exist_ok=True,
                )
            _exchange(partial, path)
        else:
            partial.rename(path)


def _exchange(new: Path, old: Path) -> None:
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.renameat2(_AT_FDCWD, bytes(new), _AT_FDCWD, bytes(old), _RENAME_EXCHANGE) == 0:
        return
    code = ctypes.get_errno()
    if code not in (errno.EINVAL, errno.ENOSYS):
        raise OSError(code, os.strerror(code))
    # NFS cannot exchange. Two renames leave only an instant without the folder.
    aside = old.with_name(f".{old.name}.previous")
    shutil.rmtree(aside, ignore_errors=True)
    old.rename(aside)
    new.rename(old)
    aside.rename(new)


@contextlib.contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Creates an output folder and keeps other runs out of it. The lock dies with the process."""
    folder.mkdir(parents=True, exist_ok=True)
    with _locked(folder, os.O_RDONLY, folder):
        yield


@contextlib.contextmanager
def _locked(path: Path, mode: int, output: Path) -> Iterator[None]:
    descriptor = os.open(path, mode, 0o666)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # The last holder may have renamed it since we opened it.
            taken = not os.path.samestat(os.fstat(descriptor), path.stat())
        except (BlockingIOError, FileNotFoundError):
            taken = True
        except OSError:
            taken = False  # Some cluster file systems have no locks.
        if taken:
            kind = "folder" if output.is_dir() else "file"
            raise UserError(
                f"another run is writing to {output}. Wait for it, or choose another {kind}."
            )
        yield
    finally:
        os.close(descriptor)
