"""Chooses a clang, and finds out by a trial compile what it can do."""

import contextlib
import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path

from compiler_opt.clang import channel, tools, training_log
from compiler_opt.errors import UserError
from compiler_opt.process.cancellation import CancellationManager, ProcessFailed

OLDEST = 19

_PROBE_SECONDS = 30

# One call, to a function of several blocks that the heuristic refuses to inline.
_PROBE = """
void effect(int);
void callee(int x) { for (int i = 0; i < x; i++) { effect(i); effect(x); effect(1); } }
void caller(int x) { callee(x); }
"""


@dataclasses.dataclass(frozen=True)
class ToolPaths:
    """What the user chose. Whatever is None is searched for."""

    clang: str | None = None
    llvm_size: str | None = None
    launcher: str | None = None


@dataclasses.dataclass(frozen=True)
class Toolchain:
    clang: Path
    version: str
    linker: Path
    llvm_size: Path
    llvm_nm: Path
    launcher: tuple[Path, ...]
    features: tuple[str, ...]
    default_overwrites_feature: bool
    # Whether it was built with TFLite, and so loads a policy directory itself.
    development: bool

    @property
    def major(self) -> int:
        return int(self.version.partition(".")[0])


def discover(
    manager: CancellationManager,
    paths: ToolPaths,
    preferred_major: int | None = None,
    preferred: Sequence[Path] = (),
) -> Toolchain:
    """The user's clang, else one of `preferred_major`, else the newest. Refuses an unfit one.

    A corpus prefers the version that made it, because cc1 flags change between versions. The
    `preferred` ones come before those on PATH.
    """
    installed = tools.installed("clang")
    # Prefer a clang's name on PATH to its real path: users and other machines know it by that.
    aliases = {path.resolve(): path for path in reversed(installed)}
    candidates = [aliases.get(path.resolve(), path) for path in preferred]
    candidates += installed if preferred_major else []

    def fits(clang: Path) -> bool:
        with contextlib.suppress(UserError, ProcessFailed):
            major = int(version_of(manager, clang).partition(".")[0])
            return preferred_major in (None, major) and (major >= OLDEST or clang in installed)
        return False

    clang = None if paths.clang else next(filter(fits, candidates), None)
    clang = clang or tools.find("clang", paths.clang)
    version = version_of(manager, clang)
    launcher = (tools.find("the launcher", paths.launcher),) if paths.launcher else ()
    probed = probe(manager, clang, version)
    return Toolchain(
        clang=clang,
        version=version,
        linker=tools.find("ld.lld", beside=clang),
        llvm_size=tools.find("llvm-size", paths.llvm_size, beside=clang),
        llvm_nm=tools.find("llvm-nm", beside=clang),
        launcher=launcher,
        features=tuple(name for name in probed.names if name != channel.DEFAULT),
        default_overwrites_feature=default_overwrites_feature(probed),
        development=accepts(manager, clang, training_log.flags(Path("log"), None)),
    )


def version_of(manager: CancellationManager, clang: Path) -> str:
    banner = manager.run([clang, "--version"], _PROBE_SECONDS).decode(errors="replace")
    if match := re.search(r"clang version (\d+\.\d+\.\d+)", banner):
        return match[1]
    raise UserError(f"{clang} is not clang. Give --clang_path the path of clang 19 or newer.")


def accepts(manager: CancellationManager, clang: Path, flags: list[str]) -> bool:
    """Whether a small compile succeeds with `flags`."""
    with manager.scratch_folder() as folder:
        try:
            manager.run([*_probe_command(clang, folder), *flags], _PROBE_SECONDS, cwd=folder)
        except ProcessFailed:
            return False
    return True


def llvm_options(manager: CancellationManager, clang: Path) -> set[str]:
    """The names of those that it knows, with one dash."""
    listed = manager.run([clang, "-cc1", "-mllvm", "-help-list-hidden"], _PROBE_SECONDS)
    return set(re.findall(r"^  -?(-[\w-]+)", listed.decode(errors="replace"), re.MULTILINE))


def _probe_command(clang: Path, folder: Path) -> list[str | Path]:
    (folder / "probe.c").write_text(_PROBE)
    return [clang, "-Oz", "-fno-crash-diagnostics", "-c", "probe.c"]


def default_overwrites_feature(probed: channel.Channel) -> bool:
    """No callee has zero blocks, so a zero in that feature must be the heuristic's answer."""
    features = memoryview(probed.observations[0]).cast("q")
    return features[probed.names.index(channel.OVERWRITTEN_FEATURE)] == 0


def probe(manager: CancellationManager, clang: Path, version: str) -> channel.Channel:
    problem = "it asked no question"
    with manager.scratch_folder() as folder, channel.Channel(str(folder), True) as probed:
        command = [*_probe_command(clang, folder), *probed.flags]
        try:
            with manager.start(command, _PROBE_SECONDS, cwd=folder, pass_fds=probed.clang_ends):
                probed.serve(lambda names: lambda observation: False)
            if probed.observations:
                return probed
        except ProcessFailed as failure:
            problem = " ".join(str(failure).splitlines()[:2])
    raise UserError(
        f"{clang} (version {version}) has no interactive inlining channel: {problem}\n"
        "  Install clang 19 or newer (Debian: apt-get install clang-22), or give --clang_path."
    )
