"""The line that puts a policy into a build, for each build system."""

import configparser
import dataclasses
import json
import os
import re
import shlex
import shutil
import sysconfig
from pathlib import Path
from typing import Any

from compiler_opt.policy import link_policy

_LAUNCHER = "compiler-opt-cc"
_CMAKE_SCRIPT = Path(__file__).with_name("launcher.cmake")
_MESON_VARIABLES = (
    *("c_args", "cpp_args", "c_link_args", "cpp_link_args"),
    *("pkg_config_path", "cmake_prefix_path"),
)


def _launcher(policy_path: Path) -> list[str]:
    # Both absolute, because builds run in folders of their own, and outside our environment.
    folders = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])
    program = shutil.which(_LAUNCHER, path=folders) or _LAUNCHER
    return [program, f"--policy_path={policy_path.absolute()}"]


def _cmake(launcher: list[str], in_link: bool, cache: str = "") -> dict[str, str]:
    """`cache` is the text of the build's CMakeCache.txt."""
    words = ";".join(word.replace(";", r"\;") for word in launcher)
    options, tools = {}, ["COMPILER", *["LINKER"] * in_link]
    project = re.search(r"^CMAKE_PROJECT_NAME:STATIC=(.+)", cache, re.MULTILINE)
    if project and re.search(r"ccache", cache, re.IGNORECASE):
        tools.remove("COMPILER")
        options[f"-DCMAKE_PROJECT_{project[1]}_INCLUDE"] = str(_CMAKE_SCRIPT)
        options["-DCOMPILER_OPT_LAUNCHER"] = words
    return options | {
        f"-DCMAKE_{each}_{tool}_LAUNCHER": words for tool in tools for each in ("C", "CXX")
    }


def cmake_options(policy_path: Path) -> list[str]:
    """Arguments for `cmake`."""
    options = _cmake(_launcher(policy_path), (policy_path / link_policy.FOLDER).exists())
    return [f"{name}={value}" for name, value in options.items()]


@dataclasses.dataclass(frozen=True)
class Instructions:
    # A shell command each for CMake, Make and Meson.
    lines: dict[str, str] = dataclasses.field(default_factory=dict)
    # The system whose line changes the user's own build folder, and keeps its flags.
    system: str | None = None
    # What must follow that line: no build system compiles again because of a launcher alone.
    rebuild: str | None = None


def instructions(
    policy_path: Path, clang: Path, in_link: bool = False, build: Path | None = None
) -> Instructions:
    """With `in_link`, links go through the launcher too."""
    launcher = _launcher(policy_path)
    # Quoted twice: Make and Meson split these values again.
    compilers = {
        "CC": shlex.join([*launcher, _short(clang)]),
        "CXX": shlex.join([*launcher, *_for_cxx(clang)]),
    }
    make = {name: value.replace("$", "$$") for name, value in compilers.items()}
    lines = {
        "CMake": f"cmake -B build {_assignments(_cmake(launcher, in_link))}",
        "Make": f"make {_assignments(make)}",
        "Meson": f"{_assignments(compilers)} meson setup build",
    }
    folder = shlex.quote(str(build))
    if build and (cache := build / "CMakeCache.txt").exists():
        options = _cmake(launcher, in_link, os.fsdecode(cache.read_bytes()))
        lines["CMake"] = f"cmake {folder} {_assignments(options)}"
        return Instructions(lines, "CMake", f"cmake --build {folder} --clean-first")
    if build and (again := _meson_again(build, policy_path)):
        lines["Meson"] = f"{_assignments(compilers)} {again}"
        return Instructions(lines, "Meson", f"meson compile -C {folder}")
    return Instructions(lines)


def _meson_again(build: Path, policy_path: Path) -> str | None:
    """Meson takes a new compiler only on a wipe, which forgets the settings that were variables.

    None if the wipe would delete the policy, or a cross or native file may name the compilers.
    """
    given = configparser.ConfigParser(interpolation=None)
    found = given.read(build / "meson-private" / "cmd_line.txt", encoding="utf-8")
    if not found or given["properties"] or policy_path.resolve().is_relative_to(build.resolve()):
        return None

    def read(name: str) -> Any:
        return json.loads((build / "meson-info" / f"{name}.json").read_bytes())

    words = ["meson", "setup", "--wipe", str(build), read("meson-info")["directories"]["source"]]
    words += [
        f"-D{option['name']}={option['value']!r}"
        for option in read("intro-buildoptions")
        if option["name"] in _MESON_VARIABLES and option["value"]
    ]
    return shlex.join(words)


def _for_cxx(clang: Path) -> list[str]:
    beside = clang.with_name(clang.name.replace("clang", "clang++", 1))
    for driver in (beside, clang.resolve().with_name("clang++")):
        if driver != clang and driver.exists():
            return [_short(driver)]
    return [_short(clang), "--driver-mode=g++"]


def _assignments(values: dict[str, str]) -> str:
    return " ".join(f"{shlex.quote(name)}={shlex.quote(value)}" for name, value in values.items())


def _short(program: Path) -> str:
    return program.name if shutil.which(program.name) == str(program) else str(program)
