"""Outputs that are whole or absent, whenever the process is killed."""

import contextlib
import ctypes
import errno
import fcntl
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from compiler_opt.errors import UserError

_AT_FDCWD = -100
_RENAME_EXCHANGE = 2


def _beside(path: Path) -> Path:
    # A fixed name, so that the next run overwrites what a killed one left.
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f".{path.name}.partial")


@contextlib.contextmanager
def new_file(path: Path) -> Iterator[Path]:
    """Yields a path to write, which replaces `path` if the block succeeds."""
    if path.exists() and not path.is_file() and not path.is_dir():
        yield path  # A device or pipe such as /dev/stdout must be written, not replaced.
        return
    path = path.resolve()
    partial = _beside(path)
    try:
        yield partial
        partial.replace(path)
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror}") from error
    finally:
        partial.unlink(missing_ok=True)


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
    partial.mkdir()
    try:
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
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror}") from error
    finally:
        shutil.rmtree(partial, ignore_errors=True)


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
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UserError(
                f"another run is writing to {folder}. Wait for it, or choose another folder."
            ) from None
        yield
    finally:
        os.close(descriptor)
