"""Turns a link command into the linker's own arguments, without those that write other files."""

import dataclasses
import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from compiler_opt.clang import driver_jobs, response_file
from compiler_opt.clang.build_object import real_path
from compiler_opt.clang.driver_command import DriverCommand, is_linker
from compiler_opt.link.bitcode_inputs import joined, option_name
from compiler_opt.process.cancellation import CancellationManager, ProcessFailed

_DRIVER = re.compile(r"(.+-)?(clang|clang\+\+|gcc|g\+\+|cc|c\+\+)(-[\d.]+)?")

# Options go by their names without dashes, because linkers take one dash or two.
# These write other files, hide the symbols that credit needs, or serve a debugger.
_DROPPED_WITH_VALUE = frozenset(
    {
        *("Map", "dependency-file", "out-implib", "reproduce", "why-extract", "oformat"),
        *("print-archive-stats", "print-symbol-order", "print-symbol-counts", "time-trace-file"),
        *("retain-symbols-file", "opt-remarks-filename", "lto-obj-path"),
        *("thinlto-cache-dir", "thinlto-cache-policy", "thinlto-jobs"),
    }
)
_DROPPED = re.compile(
    r"s|strip-all|x|discard-all|M|print-map|cref|stats|time-trace|save-temps|gdb-index|fuse-ld"
    r"|debug-names|print-(gc|icf)-sections|separate-debug-file|threads|thinlto-.*|lto-emit-.*"
)
# The values of -plugin-opt that are dropped for the same reasons.
_DROPPED_FOR_PLUGIN = re.compile(
    r"(jobs|cache-.*|obj-path|dwo_dir|save-temps|stats-file|time-trace|emit-.*|opt-remarks-.*"
    r"|thinlto-.*)(=.*)?"
)


@dataclasses.dataclass(frozen=True)
class LinkerCommand:
    linker: str
    arguments: tuple[str, ...]
    """`-l` and `-L` are joined to their values."""
    output: str
    directory: str

    @property
    def real_output(self) -> Path:
        return real_path(self.directory, self.output)

    @property
    def is_partial(self) -> bool:
        return not {"r", "relocatable", "Ur"}.isdisjoint(map(option_name, self.arguments))


def is_driver(program: str) -> bool:
    return bool(_DRIVER.fullmatch(Path(program).name))


def is_link(command: DriverCommand) -> bool:
    return command.is_linker or (command.links and is_driver(command.compiler))


def is_lld(manager: CancellationManager, linker: str) -> bool:
    return b"LLD" in manager.run([linker, "--version"])


def resolve(manager: CancellationManager, command: DriverCommand) -> LinkerCommand:
    """Asks the compiler what it would run, unless `command` runs the linker itself.

    The inputs need not exist, and sources stay in place of their objects. Raises `ProcessFailed`.
    """
    linker, arguments = command.compiler, command.arguments
    if not is_linker(linker):
        linker, *arguments = _job(manager, command)
    if Path(linker).name == "collect2":  # gcc's wrapper, which works only under gcc.
        chosen = [f"ld.{a.partition('=')[2]}" for a in arguments if option_name(a) == "fuse-ld"]
        question = f"-print-prog-name={['ld', *chosen][-1]}"
        linker = driver_jobs.ask(manager, command, [question]).strip()
    located = shutil.which(str(Path(command.directory, linker)) if "/" in linker else linker)
    if not located:
        raise ProcessFailed(f"cannot find the linker {linker}")
    try:
        # The driver does not expand a response file that follows -Wl,.
        expanded = response_file.expand(arguments, command.directory)
        return without_outputs(located, expanded, command.directory)
    except ValueError as error:
        raise ProcessFailed(str(error)) from None


def _job(manager: CancellationManager, command: DriverCommand) -> list[str]:
    arguments: list[str] = []
    for word in command.arguments:
        # The driver would compile a source, and leave out an input that is not built yet.
        is_input = word in command.sources or re.fullmatch(r"[^-].*\.(o|obj|a|so[.\d]*)", word)
        if is_input and arguments[-1:] not in (["-o"], ["-Xlinker"], ["-T"], ["-l"]):
            arguments.append("-Xlinker")
        arguments.append(word)
    jobs = driver_jobs.parse(driver_jobs.ask(manager, command, ["-###", *arguments]), start=" ")
    links = [job for job in jobs if job and (is_linker(job[0]) or job[0].endswith("/collect2"))]
    if not links and jobs and is_driver(jobs[-1][0]) and jobs[-1][0] != command.compiler:
        # For some bare-metal targets, clang leaves the link to gcc.
        return _job(manager, DriverCommand(jobs[-1], command.directory))
    if not links:
        raise ProcessFailed(f"{command.compiler} would run no linker for this command")
    return links[-1]


def without_outputs(linker: str, arguments: Sequence[str], directory: str) -> LinkerCommand:
    kept, output = [], "a.out"
    # gcc's plug-in works only under gcc.
    gcc_plugin = any("liblto_plugin" in argument for argument in arguments)
    rest = iter(joined(arguments))
    for argument in rest:
        name = option_name(argument)
        if name in ("o", "output", "plugin", "plugin-opt", *_DROPPED_WITH_VALUE):
            value = argument.partition("=")[2] if "=" in argument else next(rest, "")
            if name in ("o", "output"):
                output = value
            elif name.startswith("plugin") and not gcc_plugin:
                kept += [f"--{name}={value}"] * (not _DROPPED_FOR_PLUGIN.fullmatch(value))
        elif argument.startswith("-o") and not name.startswith(("omagic", "orphan-", "opt")):
            output = argument[2:]
        elif name == "threads" and "=" not in argument and "lld" in Path(linker).name:
            next(rest, None)
        elif not _DROPPED.fullmatch(name):
            kept.append(argument)
    return LinkerCommand(linker, tuple(kept), output, directory)
