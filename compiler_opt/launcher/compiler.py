"""What a trial run tells about the build's compiler and linker, remembered between commands."""

import os
from _collections_abc import Callable

from compiler_opt.clang.driver_command import DriverCommand
from compiler_opt.errors import UserError
from compiler_opt.launcher import attempt, caches, messages
from compiler_opt.policy import files

_LLVM_PROGRAMS = ("clang", "llvm", "lld", "ld.lld")
_VERDICTS = {b"default overwrites a feature\n": True, b"default has its own slot\n": False}


def require_channel(command: DriverCommand) -> None:
    default_overwrites_feature(command)


def default_overwrites_feature(command: DriverCommand) -> bool:
    """Whether this is an old clang, as `Toolchain` has it. Refuses one without a channel."""

    def verdict(program: str) -> bytes:
        overwrites = _probe(program)
        return next(text for text in _VERDICTS if _VERDICTS[text] == overwrites)

    return _VERDICTS[_remembered(locate(command), "clang", verdict)]


def lld_version(linker: str) -> int:
    """The major version, or 0 for any other linker than ld.lld."""

    def banner(program: str) -> bytes:
        return attempt.run([program, "--version"], capture_all=True).printed.split(b"\n")[0] + b"\n"

    if os.path.basename(linker).startswith(("wasm", "ld64", "lld-link")):
        return 0
    major = _remembered(linker, "linker", banner).partition(b"LLD ")[2].partition(b".")[0]
    return int(major) if major.isdigit() else 0


def identity(program: str) -> str:
    """Changes whenever the compiler does, also behind a wrapper script."""
    if name := _stamp(program):
        return name
    return files.digest(attempt.run([program, "--version"], capture_all=True).printed).hex()


def _remembered(program: str, topic: str, find_out: Callable[[str], bytes]) -> bytes:
    """A line about `program`."""
    folder, name = messages.cache_folder(), _stamp(program)
    name = name and f"{topic}-{name}"
    try:
        # A note that another launcher has only begun to write lacks the end of its line.
        if name and (note := files.read(folder, name) or b"").endswith(b"\n"):
            return note
    except OSError:
        pass
    note = find_out(program)
    try:
        if name:
            os.makedirs(folder, exist_ok=True)
            with open(f"{folder}/{name}", "wb") as file:
                file.write(note)
    except OSError:
        pass  # Without a home to write to, each command finds out for itself.
    return note


def locate(command: DriverCommand) -> str:
    """The compiler's path, looking past a ccache that goes by its name."""
    name = command.compiler
    if "/" in name and not caches.is_ccache(name):
        return os.path.abspath(name)
    environment = {**os.environ, **command.environment}
    for folder in os.get_exec_path(environment):
        path = os.path.join(folder, os.path.basename(name))
        if os.path.isfile(path) and os.access(path, os.X_OK) and not caches.is_ccache(path):
            return os.path.abspath(path)
    raise UserError(f"{name} is not on PATH. Install it, or give its full path.")


def _stamp(program: str) -> str | None:
    """None for a wrapper, which may run another clang tomorrow without changing itself."""
    real = os.path.realpath(program)
    with open(real, "rb") as file:
        if file.read(4) != b"\x7fELF" or not os.path.basename(real).startswith(_LLVM_PROGRAMS):
            return None
        status = os.fstat(file.fileno())
    facts = f"{real} {status.st_size} {status.st_ctime_ns}"
    return files.digest(os.fsencode(facts)).hex()


def _probe(program: str) -> bool:
    from pathlib import Path

    from compiler_opt.clang import toolchain
    from compiler_opt.process.cancellation import CancellationManager, ProcessFailed

    problem = "is not clang"
    try:
        with CancellationManager() as manager:
            version = toolchain.version_of(manager, Path(program))
            problem = f"is clang {version}, and has no interactive inlining channel"
            dialogue = toolchain.probe(manager, Path(program), version)
    except (UserError, ProcessFailed):
        raise UserError(
            f"{program} {problem}, so it cannot follow a policy.\n"
            "  Build with clang 19 or newer (Debian: apt-get install clang-22)."
        ) from None
    return toolchain.default_overwrites_feature(dialogue)
