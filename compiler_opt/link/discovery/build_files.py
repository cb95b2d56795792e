"""Finds and reads the files of a build system."""

import os
from pathlib import Path

# In the order in which make looks for them.
MAKEFILES = ("GNUmakefile", "makefile", "Makefile")


def read_text(file: Path) -> str:
    """Empty if there is no such file. Build files hold paths, which need not be UTF-8."""
    return os.fsdecode(file.read_bytes()) if os.path.isfile(file) else ""  # noqa: PTH113 (a closed folder is no error)


def has_makefile(folder: Path) -> bool:
    return any((folder / name).is_file() for name in MAKEFILES)


def other_makefiles(folder: Path) -> list[Path]:
    """The makefiles that `make -f` may have named."""
    return sorted({*folder.glob("*.mk"), *folder.glob("*.mak"), *folder.glob("[Mm]akefile?*")})
