"""Gets a module from its source, by running only the front end of the build's own clang."""

import os
from collections.abc import Sequence
from pathlib import Path

from compiler_opt.clang import driver_jobs
from compiler_opt.clang.driver_command import DriverCommand
from compiler_opt.clang.side_outputs import without_side_outputs
from compiler_opt.corpus.outcome import ExtractOutcome, NoModule
from compiler_opt.process.cancellation import CancellationManager, ProcessFailed

# Only native code can be measured. The last three turn off features that need LTO.
_WITHOUT_LTO = (
    "-fno-lto",
    "-fno-whole-program-vtables",
    "-fno-virtual-function-elimination",
    "-fno-sanitize=cfi",
)

# Optimizations depend on the order of each value's uses, which bitcode drops unless asked.
_UNOPTIMIZED_BITCODE = ("-emit-llvm-bc", "-emit-llvm-uselists", "-disable-llvm-passes")


_LAUNCHER_CHANNEL = "-inliner-interactive-channel-base=/dev/fd/"
_LAUNCHER_FIRST_OPTION = "-enable-ml-inliner=release"
_BEFORE_OPTION = ["-Xclang", "-mllvm", "-Xclang"]
# Where the two commands differ in no more than these, the front end gives the same code.
_OUTPUT_KIND = ("-emit-obj", "-emit-llvm-bc", "-flto", "-faddrsig", "-fsplit-lto-unit")


def recompile(
    command: DriverCommand, source: str, manager: CancellationManager
) -> dict[str, bytes]:
    """The cc1 command and bitcode that the object would have embedded, by their files' suffixes.

    `.cmd` and `.bc` are for a compile without LTO. A command with -flto also gives `.lto.cmd` and
    `.lto.bc`. Raises `NoModule`.
    """
    if not Path(command.directory).is_dir():
        raise NoModule(ExtractOutcome.NO_DIRECTORY, f"there is no {command.directory}")
    job = _cc1_job(command, source, manager, _WITHOUT_LTO if command.lto else ())
    if not command.lto:
        return {".cmd": _stored(job), ".bc": _bitcode(job, command, manager)}
    for_lto = _cc1_job(command, source, manager, ())
    files = {".lto.cmd": _stored(for_lto), ".lto.bc": _bitcode(for_lto, command, manager)}
    alike = gives_same_code(set(job), set(for_lto))
    bitcode = files[".lto.bc"] if alike else _bitcode(job, command, manager)
    return {".cmd": _stored(job), ".bc": bitcode, **files}


def gives_same_code(job: set[str], other: set[str]) -> bool:
    """Whether the front end does, for two cc1 commands with these words."""
    return all(each.startswith(_OUTPUT_KIND) for each in job ^ other)


def _bitcode(job: Sequence[str], command: DriverCommand, manager: CancellationManager) -> bytes:
    with manager.scratch_folder() as cache:
        # With -w, clang would leave the frame limit out of the bitcode.
        quiet = ["-w"] * (not any(word.startswith("-fwarn-stack-size=") for word in job))
        more = [*_UNOPTIMIZED_BITCODE, *quiet, f"-fmodules-cache-path={cache}", "-o", "-"]
        try:
            return manager.run(
                [*job[:-3], *more, *job[-3:]], cwd=command.directory, env=command.environment
            )
        except ProcessFailed as error:
            raise NoModule(ExtractOutcome.COMPILE_FAILED, str(error)) from None


def _stored(job: Sequence[str]) -> bytes:
    options = list(job[1:-3])
    if any(option.startswith("-Werror") for option in options):
        # Keep the warning flags: inlining can cause a warning, such as a large frame, that fails.
        options.append("-Wno-unknown-warning-option")
    else:
        # Like clang when it embeds a command, leave out the warning flags.
        options = [option for option in options if not option.startswith("-W")]
    return b"".join(os.fsencode(option) + b"\0" for option in options)


def _cc1_job(
    command: DriverCommand, source: str, manager: CancellationManager, more: Sequence[str]
) -> list[str]:
    """The cc1 command that the driver would run to make the object, without its outputs.

    It ends with `-x LANGUAGE SOURCE`.
    """
    flags = own_flags(command)
    flags += [*more, "-fintegrated-as", "-Qunused-arguments"]
    flags += ["-fno-color-diagnostics", "-###", "-c", "-x", command.sources.get(source, "none")]
    printed = _ask(command, [*flags, source], manager)
    try:
        jobs = driver_jobs.parse(printed, start=' "')
    except ValueError:
        raise NoModule(ExtractOutcome.BAD_ENTRY, "an argument holds a line break") from None
    errors = [line for line in printed.split("\n") if "error: " in line and line[0] != " "]
    if not errors and len(jobs) == 1 and jobs[0][1:2] == ["-cc1"] and jobs[0][-3] == "-x":
        options = without_side_outputs(jobs[0][:-3])
        return [each for each in options if not each.startswith("-fmodule-output")] + jobs[0][-3:]
    _require_clang(command, manager)
    if errors:
        raise NoModule(ExtractOutcome.COMPILE_FAILED, "\n".join(errors))
    raise NoModule(
        ExtractOutcome.NOT_A_COMPILE, f"clang would run {len(jobs)} jobs, not one compile"
    )


def own_flags(command: DriverCommand) -> list[str]:
    """Those that the build gives, less any that write a file."""
    return without_side_outputs(_without_launcher_options(command.flags))


def _without_launcher_options(flags: list[str]) -> list[str]:
    """Bear and -MJ record the command as compiler-opt-cc ran it, with the policy's options.

    Those stand together, and the channel's come first.
    """
    has_channel = any(flag.startswith(_LAUNCHER_CHANNEL) for flag in flags)
    if not has_channel or _LAUNCHER_FIRST_OPTION not in flags:
        return flags
    start = end = flags.index(_LAUNCHER_FIRST_OPTION) - len(_BEFORE_OPTION)
    while flags[end : end + len(_BEFORE_OPTION)] == _BEFORE_OPTION:
        end += len(_BEFORE_OPTION) + 1
    return flags[:start] + flags[end:]


def _require_clang(command: DriverCommand, manager: CancellationManager) -> None:
    """Asks the compiler for its version, because a name such as `cc` tells nothing."""
    version = _ask(command, ["--version"], manager)
    if "Free Software Foundation" in version:
        raise NoModule(ExtractOutcome.GCC)
    if "clang" not in version:
        raise NoModule(ExtractOutcome.NOT_CLANG, f"the compiler is {command.compiler}")


def _ask(command: DriverCommand, arguments: Sequence[str], manager: CancellationManager) -> str:
    try:
        return driver_jobs.ask(manager, command, arguments, check=False)
    except ProcessFailed as error:
        raise NoModule(ExtractOutcome.NO_COMPILER, str(error)) from None
