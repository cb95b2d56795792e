"""Lists the steps of a Make build, by `make -n` in a copy of the project."""

import contextlib
import dataclasses
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path

from compiler_opt.clang.driver_command import DriverCommand
from compiler_opt.link import linker_command
from compiler_opt.link.discovery.build_copy import BuildCopy
from compiler_opt.link.discovery.steps import BuildStep, Unreadable
from compiler_opt.process.cancellation import CancellationManager, ProcessFailed, TimedOut

_SECONDS = 120
_MAX_OUTPUT_BYTES = 500_000_000
_MARK = "compiler-opt-directory:"
# Each level of a recursive build runs this in place of make, and so reports its directory. Make's
# own "Entering directory" lines would not do, because a makefile can turn them off.
_WRAPPER = """\
#!/bin/sh
(
  for word; do
    case $before in -C | -[!-]*C | --directory) cd "$word" ;; esac
    case $word in -C?*) cd "${word#-C}" ;; --directory=*) cd "${word#*=}" ;; esac
    before=$word
  done
  printf '\\n%%s\\n' "%(mark)s$PWD" >&2
)
%(make)s -n -k --trace "$@" -j1 MAKE="$0"
status=$?
printf '\\n%%s\\n' "%(mark)s" >&2
exit $status
"""
_TRACE = re.compile(r".*: (?:update )?target '(.*)' (?:due to|does not exist)")
_SUBSTITUTION = re.compile(r"`([^`]*)`|\$\(([^()]*)\)")


@dataclasses.dataclass(frozen=True)
class DryRun:
    lines: list[tuple[str, Path, str]]
    """Each recipe line with its directory and its target, as they are outside the copy."""
    errors: list[str]

    @property
    def commands(self) -> list[DriverCommand]:
        return [command for line in self.lines for command in BuildStep.parse(*line).commands]


class Make:
    def __init__(self, manager: CancellationManager, copy: BuildCopy, folder: Path) -> None:
        """`folder` is scratch space. Raises `Unreadable`."""
        make = shutil.which("gmake") or shutil.which("make")
        if not make:
            raise Unreadable("make is not on PATH")
        self._manager = manager
        self._copy = copy
        self._wrapper = folder / "make"
        self._wrapper.write_text(_WRAPPER % {"make": shlex.quote(make), "mark": _MARK})
        self._wrapper.chmod(0o755)
        self._environment = {name: copy.inside(value) for name, value in os.environ.items()}
        self._environment = {n: v for n, v in self._environment.items() if v != os.environ[n]}
        # If make started this process, its flags and its level are not for the user's build.
        self._environment |= {"MAKEFLAGS": "", "MAKELEVEL": "0", "LC_ALL": "C"}

    def dry_run(self, directory: Path, words: Sequence[str]) -> DryRun:
        """`words` are the arguments of make. Raises `Unreadable` if it does not end."""
        printed = self._output([str(self._wrapper), *words], directory)
        directories = [directory]
        lines, errors, target = [], [], ""
        for line in printed.replace("\\\n", " ").split("\n"):
            if line == _MARK:
                directories = directories[:-1] or directories
            elif line.startswith(_MARK):
                directories.append(Path(line.removeprefix(_MARK)))
            elif traced := _TRACE.match(line):
                target = traced[1]
            elif re.match(r"\S+: \*\*\* ", line):
                errors.append(line)
            elif line:
                lines.append((line, directories[-1], target))
        return DryRun(lines, errors)

    def set_environment(self, variables: dict[str, str]) -> None:
        self._environment |= {name: self._copy.inside(text) for name, text in variables.items()}

    def steps(self, run: DryRun) -> list[BuildStep]:
        """The run's steps, with command substitutions and libtool's links expanded."""
        steps = []
        for script, directory, target in dict.fromkeys(run.lines):
            step = BuildStep.parse(script, directory, target)
            if _SUBSTITUTION.search(script) and any(map(_may_link, step.commands)):
                step = BuildStep.parse(self._substituted(script, directory), directory, target)
            commands = [each for command in step.commands for each in self._expanded(command)]
            steps.append(BuildStep(commands, target))
        return steps

    def _substituted(self, script: str, directory: Path) -> str:
        """Runs the script's command substitutions, such as `pkg-config --libs` in backquotes."""

        def output(match: re.Match[str]) -> str:
            command = ["/bin/sh", "-c", f"exec 2>/dev/null; {match[1] or match[2] or ''}"]
            return " ".join(self._output(command, directory).split())

        return _SUBSTITUTION.sub(output, script)

    def _expanded(self, command: DriverCommand) -> list[DriverCommand]:
        words = [command.compiler, *command.arguments]
        if "--mode=link" not in words:
            return [command]
        words = [word for word in words if word not in ("--silent", "--quiet")]
        words.insert(words.index("--mode=link"), "--dry-run")
        directory = Path(command.directory)
        scripts = re.findall(r"^\S+: link: (.*)", self._output(words, directory), re.MULTILINE)
        return [each for script in scripts for each in BuildStep.parse(script, directory).commands]

    def _output(self, command: Sequence[str], directory: Path) -> str:
        """All that `command` prints in the copy, whether or not it succeeds."""
        printed = b""
        inside = self._copy.path(directory)
        try:
            with self._manager.start(
                list(map(self._copy.inside, command)),
                _SECONDS,
                cwd=inside,
                env=self._environment | {"PWD": str(inside)},
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
            ) as process:
                assert process.stdout
                printed = process.stdout.read(_MAX_OUTPUT_BYTES)
                process.stdout.close()
        except TimedOut:
            raise Unreadable(f"make -n in {directory} took over {_SECONDS} s") from None
        except ProcessFailed:
            pass
        return self._copy.outside(os.fsdecode(printed))


def _may_link(command: DriverCommand) -> bool:
    return "--mode=link" in command.arguments or linker_command.is_link(command)


@contextlib.contextmanager
def in_copy(
    manager: CancellationManager, folders: Sequence[Path]
) -> Iterator[tuple[Make, BuildCopy]]:
    with manager.scratch_folder() as scratch:
        copy = BuildCopy(folders, scratch / "copy")
        yield Make(manager, copy, scratch), copy
