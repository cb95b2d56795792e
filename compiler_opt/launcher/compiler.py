"""What a trial compile tells about the build's compiler, remembered between compiles."""

import os

from compiler_opt.clang.driver_command import DriverCommand
from compiler_opt.errors import UserError
from compiler_opt.launcher import caches
from compiler_opt.policy import files

_VERDICTS = {b"default overwrites a feature\n": True, b"default has its own slot\n": False}


def require_channel(command: DriverCommand) -> None:
    default_overwrites_feature(command)


def default_overwrites_feature(command: DriverCommand) -> bool:
    """Whether this is an old clang, as `Toolchain` has it. Refuses one without a channel."""
    program = _locate(command)
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    folder, name = f"{cache}/compiler-opt", _note_name(program)
    try:
        if name and (note := files.read(folder, name)) in _VERDICTS:
            return _VERDICTS[note]
    except OSError:
        pass
    verdict = _probe(program)
    try:
        if name:
            os.makedirs(folder, exist_ok=True)
            # A reader that sees half a note finds no verdict in it, and probes for itself.
            with open(f"{folder}/{name}", "wb") as file:
                file.writelines(text for text in _VERDICTS if _VERDICTS[text] == verdict)
    except OSError:
        pass  # Without a home to write to, each compile probes.
    return verdict


def _locate(command: DriverCommand) -> str:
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


def _note_name(program: str) -> str | None:
    """None for a wrapper, which may run another clang tomorrow without changing itself."""
    real = os.path.realpath(program)
    with open(real, "rb") as file:
        if file.read(4) != b"\x7fELF" or not os.path.basename(real).startswith(("clang", "llvm")):
            return None
        status = os.fstat(file.fileno())
    identity = f"{real} {status.st_size} {status.st_ctime_ns}"
    return f"clang-{files.digest(os.fsencode(identity)).hex()}"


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
