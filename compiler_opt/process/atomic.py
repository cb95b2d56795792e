"""Outputs that are whole or absent, whenever the process is killed or the power fails."""

import atexit
import contextlib
import ctypes
import errno
import fcntl
import functools
import itertools
import os
import shutil
import subprocess
import threading
from collections.abc import Iterator
from pathlib import Path

from compiler_opt.errors import UserError, explain

_AT_FDCWD = -100
_RENAME_EXCHANGE = 2
# Beyond this many files, flushing the whole file system is quicker than flushing each.
_MOST_FILES_TO_FLUSH = 200
# `kill -9` runs no handler, so a shell waits on a pipe that only this process holds. Each line
# lists all temporary paths. When the pipe closes, the shell removes those of the last whole line.
_CLEANER_SCRIPT = (
    'while IFS= read -r line; do last=$line; done; printf %b "$last" | xargs -0 rm -rf --'
)

_temporary_paths: list[Path] = []
_cleaner_lock = threading.Lock()


def _beside(path: Path) -> Path:
    # A fixed name, so that the next run overwrites what a power cut left.
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f".{path.name}.partial")


@contextlib.contextmanager
def temporary(path: Path) -> Iterator[Path]:
    """Removes the file or folder `path` when the block ends, also if the process is killed."""
    _temporary_paths.append(absolute := path.absolute())
    _tell_cleaner()
    try:
        yield path
    finally:
        shutil.rmtree(absolute, ignore_errors=True)
        with contextlib.suppress(OSError):
            absolute.unlink()
        _temporary_paths.remove(absolute)
        _tell_cleaner()


@functools.cache
def _cleaner() -> subprocess.Popen[bytes]:
    shell = subprocess.Popen(
        ["/bin/sh", "-c", _CLEANER_SCRIPT],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        cwd="/",
        start_new_session=True,
    )
    atexit.register(shell.communicate)
    return shell


def _tell_cleaner() -> None:
    with _cleaner_lock, contextlib.suppress(BrokenPipeError):
        names = b"".join(bytes(path) + b"\0" for path in _temporary_paths.copy())
        escaped = names.replace(b"\\", rb"\\").replace(b"\n", rb"\n").replace(b"\0", rb"\0000")
        pipe = _cleaner().stdin
        assert pipe
        pipe.write(escaped + b"\n")
        pipe.flush()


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
            _flush(partial)
            partial.replace(path)
        _flush(path.parent)


def write(path: Path, content: bytes | str) -> None:
    with new_file(path) as partial:
        partial.write_bytes(os.fsencode(content))


@contextlib.contextmanager
def new_directory(path: Path) -> Iterator[Path]:
    """Yields an empty folder to fill, which replaces `path` if the block succeeds."""
    path = path.resolve()
    partial = _beside(path)
    shutil.rmtree(partial, ignore_errors=True)
    with _writing(path, partial), temporary(partial):
        partial.mkdir()
        yield partial
        _flush_tree(partial)
        if path.is_dir():
            _exchange(partial, path)
        else:
            partial.rename(path)
        _flush(path.parent)


def _flush(path: Path, whole_file_system: bool = False) -> None:
    """Without this, a rename may reach the disk before the content does."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except PermissionError:
        return  # A folder may allow writing but not reading.
    try:
        if whole_file_system:
            ctypes.CDLL(None).syncfs(descriptor)
        os.fsync(descriptor)
    except OSError as error:
        if error.errno != errno.EINVAL:  # Some file systems cannot flush a folder.
            raise
    finally:
        os.close(descriptor)


def _flush_tree(folder: Path) -> None:
    entries = list(itertools.islice(folder.rglob("*"), _MOST_FILES_TO_FLUSH + 1))
    if len(entries) > _MOST_FILES_TO_FLUSH:
        _flush(folder, whole_file_system=True)
        return
    for entry in (*entries, folder):
        if not entry.is_symlink():
            _flush(entry)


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
