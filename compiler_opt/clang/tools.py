"""Finds clang and the LLVM tools that go with it, under plain or versioned names."""

import os
import re
import shutil
from pathlib import Path

from compiler_opt.errors import UserError

_DEBIAN_PACKAGES = {"clang": "clang-22", "ld.lld": "lld-22", "wasm-ld": "lld-22"}


def installed(name: str) -> list[Path]:
    """Every `name-N` on PATH, newest first, then plain `name`."""
    versions = {
        int(match[1])
        for folder in os.get_exec_path()
        if os.access(folder, os.R_OK)
        for path in Path(folder).glob(f"{name}-*")
        if (match := re.fullmatch(rf"{re.escape(name)}-(\d+)", path.name))
    }
    names = [f"{name}-{version}" for version in sorted(versions, reverse=True)] + [name]
    return [Path(path).absolute() for path in map(shutil.which, names) if path]


def find(name: str, given: str | None = None, beside: Path | None = None) -> Path:
    """The tool that the user gave, else the one installed with `beside`, else the newest."""
    if given:
        if path := shutil.which(Path(given).expanduser()):
            return Path(path).absolute()
        raise UserError(f"{given} is not an executable file. Give the path of {name}.")
    if beside and (path := shutil.which(name, path=beside.resolve().parent)):
        return Path(path)
    if candidates := installed(name):
        return candidates[0]
    package = _DEBIAN_PACKAGES.get(name, "llvm-22")
    raise UserError(f"{name} is not on PATH. Install it (Debian: apt-get install {package}).")
