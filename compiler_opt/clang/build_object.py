"""One object file of the user's build, with the command that compiles it."""

import dataclasses
import os
from pathlib import Path

from compiler_opt.clang.driver_command import DriverCommand


@dataclasses.dataclass(frozen=True)
class BuildObject:
    subject: str
    """What to call it in messages. With a `command`, this is the source file."""
    directory: Path
    """What the paths in its command are relative to."""
    path: Path
    command: DriverCommand | None = None
    overwritten: bool = False
    """Whether the file at `path` comes from some other command."""

    @property
    def real_source(self) -> Path:
        return real_path(self.directory, self.subject)

    @property
    def uses_lto(self) -> bool:
        return bool(self.command and self.command.lto)


def real_path(directory: str | Path, path: str | Path) -> Path:
    """Like `Path.resolve`, but a loop of symbolic links is no error."""
    return Path(os.path.realpath(Path(directory, path)))
