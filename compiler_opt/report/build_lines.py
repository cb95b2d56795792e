"""The line that puts a policy into a build, for each build system."""

import shlex
import shutil
from pathlib import Path

from compiler_opt.policy import link_policy

_LAUNCHER = "compiler-opt-cc"


def _launcher(policy_path: Path, program: str = _LAUNCHER) -> list[str]:
    # Absolute, because builds run the compiler from folders of their own.
    return [program, f"--policy_path={policy_path.absolute()}"]


def _cmake(launcher: list[str], in_link: bool) -> dict[str, str]:
    words = ";".join(word.replace(";", r"\;") for word in launcher)
    tools = ["COMPILER", *["LINKER"] * in_link]
    return {f"-DCMAKE_{each}_{tool}_LAUNCHER": words for tool in tools for each in ("C", "CXX")}


def cmake_options(policy_path: Path, program: str) -> list[str]:
    """Arguments for `cmake`, given the launcher's path."""
    options = _cmake(_launcher(policy_path, program), (policy_path / link_policy.FOLDER).exists())
    return [f"{name}={value}" for name, value in options.items()]


def build_lines(policy_path: Path, clang: Path, in_link: bool = False) -> dict[str, str]:
    """A shell command each for CMake, Make and Meson. With `in_link`, links go through it too."""
    launcher = _launcher(policy_path)
    sibling = clang.with_name(clang.name.replace("clang", "clang++", 1))
    has_sibling = sibling != clang and sibling.exists()
    cxx = [_short(sibling)] if has_sibling else [_short(clang), "--driver-mode=g++"]
    # Quoted twice: Make and Meson split these values again.
    compilers = {
        "CC": shlex.join([*launcher, _short(clang)]),
        "CXX": shlex.join([*launcher, *cxx]),
    }
    make = {name: value.replace("$", "$$") for name, value in compilers.items()}
    return {
        "CMake": f"cmake -B build {_assignments(_cmake(launcher, in_link))}",
        "Make": f"make {_assignments(make)}",
        "Meson": f"{_assignments(compilers)} meson setup build",
    }


def _assignments(values: dict[str, str]) -> str:
    return " ".join(f"{name}={shlex.quote(value)}" for name, value in values.items())


def _short(program: Path) -> str:
    return program.name if shutil.which(program.name) == str(program) else str(program)
