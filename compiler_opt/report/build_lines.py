"""The line that puts a policy into a build, for each build system."""

import json
import os
import shlex
import shutil
import sysconfig
from pathlib import Path
from typing import Any

from compiler_opt.policy import link_policy

_LAUNCHER = "compiler-opt-cc"
_MESON_FLAGS = ("c_args", "cpp_args", "c_link_args", "cpp_link_args")


def _launcher(policy_path: Path) -> list[str]:
    # Both absolute, because builds run in folders of their own, and outside our environment.
    folders = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])
    program = shutil.which(_LAUNCHER, path=folders) or _LAUNCHER
    return [program, f"--policy_path={policy_path.absolute()}"]


def _cmake(launcher: list[str], in_link: bool) -> dict[str, str]:
    words = ";".join(word.replace(";", r"\;") for word in launcher)
    tools = ["COMPILER", *["LINKER"] * in_link]
    return {f"-DCMAKE_{each}_{tool}_LAUNCHER": words for tool in tools for each in ("C", "CXX")}


def cmake_options(policy_path: Path) -> list[str]:
    """Arguments for `cmake`."""
    options = _cmake(_launcher(policy_path), (policy_path / link_policy.FOLDER).exists())
    return [f"{name}={value}" for name, value in options.items()]


def system_of(build: Path | None) -> str | None:
    """What configured the folder `build`, where that can be told."""
    marks = {"CMake": "CMakeCache.txt", "Meson": "meson-info/meson-info.json"}
    return next((name for name, mark in marks.items() if build and (build / mark).exists()), None)


def build_lines(
    policy_path: Path, clang: Path, in_link: bool = False, build: Path | None = None
) -> dict[str, str]:
    """A shell command each for CMake, Make and Meson. With `in_link`, links go through it too.

    That of `build`'s own system changes that folder, and keeps its flags.
    """
    launcher = _launcher(policy_path)
    # Quoted twice: Make and Meson split these values again.
    compilers = {
        "CC": shlex.join([*launcher, _short(clang)]),
        "CXX": shlex.join([*launcher, *_for_cxx(clang)]),
    }
    make = {name: value.replace("$", "$$") for name, value in compilers.items()}
    system = system_of(build)
    cmake = [str(build)] if system == "CMake" else ["-B", "build"]
    meson = _meson_again(build) if build and system == "Meson" else ["build"]
    return {
        "CMake": f"cmake {shlex.join(cmake)} {_assignments(_cmake(launcher, in_link))}",
        "Make": f"make {_assignments(make)}",
        "Meson": f"{_assignments(compilers)} meson setup {shlex.join(meson)}",
    }


def rebuild_command(build: Path | None) -> str | None:
    """What must follow the line: no build system compiles again because of a launcher alone."""
    command = {
        "CMake": ["cmake", "--build", str(build), "--clean-first"],
        "Meson": ["meson", "compile", "-C", str(build)],
    }.get(system_of(build) or "")
    return shlex.join(command) if command else None


def _meson_again(build: Path) -> list[str]:
    """Meson takes a new compiler only on a wipe, which forgets the flags that were variables."""

    def read(name: str) -> Any:
        return json.loads((build / "meson-info" / name).read_bytes())

    flags = [
        f"-D{option['name']}={option['value']!r}"
        for option in read("intro-buildoptions.json")
        if option["name"] in _MESON_FLAGS and option["value"]
    ]
    return ["--wipe", str(build), read("meson-info.json")["directories"]["source"], *flags]


def _for_cxx(clang: Path) -> list[str]:
    beside = clang.with_name(clang.name.replace("clang", "clang++", 1))
    for driver in (beside, clang.resolve().with_name("clang++")):
        if driver != clang and driver.exists():
            return [_short(driver)]
    return [_short(clang), "--driver-mode=g++"]


def _assignments(values: dict[str, str]) -> str:
    return " ".join(f"{name}={shlex.quote(value)}" for name, value in values.items())


def _short(program: Path) -> str:
    return program.name if shutil.which(program.name) == str(program) else str(program)
