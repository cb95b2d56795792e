"""The line that puts a policy into a build, for each build system."""

import collections
import configparser
import dataclasses
import json
import os
import re
import shlex
import shutil
import sysconfig
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from compiler_opt.clang import configurations
from compiler_opt.clang.driver_command import DriverCommand
from compiler_opt.corpus.user_build import read_build
from compiler_opt.errors import UserError
from compiler_opt.link.discovery.build_files import (
    MAKEFILES,
    read_text,
)
from compiler_opt.policy.directory import PolicyDirectory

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
    is_bundled = PolicyDirectory(policy_path).is_bundled
    return [program, *[f"--policy_path={policy_path.absolute()}"] * (not is_bundled)]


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
    options = _cmake(_launcher(policy_path), not PolicyDirectory(policy_path).link.is_empty)
    return [f"{name}={value}" for name, value in options.items()]


@dataclasses.dataclass(frozen=True)
class Instructions:
    # A shell command each for CMake, Make and Meson, and in a GN build for GN.
    lines: dict[str, str] = dataclasses.field(default_factory=dict)
    # The system whose line changes the user's own build folder, and keeps its flags.
    system: str | None = None
    # What must follow that line: no build system compiles again because of a launcher alone.
    rebuild: str | None = None


def instructions(
    policy_path: Path,
    clang: Path,
    in_link: bool = False,
    build: Path | None = None,
    targets: Sequence[str] = (),
) -> Instructions:
    """With `in_link`, links go through the launcher too. `targets` are those of --link_target."""
    launcher = _launcher(policy_path)
    # Quoted twice: Make and Meson split these values again.
    compilers = {
        "CC": shlex.join([*launcher, _short(clang)]),
        "CXX": shlex.join([*launcher, *_for_cxx(clang)]),
    }
    make = {name: value.replace("$", "$$") for name, value in compilers.items()}
    recorded = _recorded(build, targets) if build else []
    if build and recorded:
        make = _for_make(build, recorded, launcher) or make
        make |= _linker_for_make(build, launcher) if in_link else {}
    lines = {
        "CMake": f"cmake -B build {_assignments(_cmake(launcher, in_link))}",
        "Make": f"make {_assignments(make)}",
        "Meson": f"{_assignments(compilers)} meson setup build",
    }
    folder = shlex.quote(str(build))
    if build and (cache := build / "CMakeCache.txt").is_file():
        options = _cmake(launcher, in_link, read_text(cache))
        lines["CMake"] = f"cmake {folder} {_assignments(options)}"
        names = configurations.choose(recorded, targets)
        choices = [f" --config {shlex.quote(name)}" for name in names] or [""]
        rebuilds = (f"cmake --build {folder}{choice} --clean-first" for choice in choices)
        return Instructions(lines, "CMake", " && ".join(rebuilds))
    if build and (again := _configure_again(build, launcher)):
        lines["Make"] = f"(cd {folder} && {again})"
        return Instructions(lines, "Make", f"make -C {folder} clean && make -C {folder}")
    if build and (build / "args.gn").is_file():
        return Instructions(lines | {"GN": _gn(build, launcher)}, "GN", f"ninja -C {folder}")
    if build and (again := _meson_again(build, policy_path)):
        lines["Meson"] = f"{_assignments(compilers)} {again}"
        return Instructions(lines, "Meson", f"meson compile -C {folder}")
    return Instructions(lines)


def _recorded(build: Path, targets: Sequence[str]) -> list[DriverCommand]:
    try:
        return [item.command for item in read_build(build, targets=targets).objects if item.command]
    except UserError:
        return []


def _is_clang(program: str) -> bool:
    return "clang" in Path(program).name + Path(shutil.which(program) or "/").resolve().name


def _for_make(
    build: Path, recorded: Sequence[DriverCommand], launcher: list[str]
) -> dict[str, str]:
    """`CC` and `CXX` with the build's own clangs, since makefiles choose flags by their names."""
    values = {}
    for compiler, _ in collections.Counter(each.compiler for each in recorded).most_common():
        name = "CXX" if "++" in Path(compiler).name else "CC"
        if name not in values and _is_clang(compiler):
            words = shlex.join([*launcher, _short(Path(compiler))]).replace("$", "$$")
            first = next(each for each in recorded if each.compiler == compiler)
            values[name] = words + (_own_flags(build, name, recorded) or _leading_target(first))
    return values


def _leading_target(command: DriverCommand) -> str:
    """A target right after the compiler is most likely a part of a `CC` that make was given."""
    words = command.arguments[: 1 + (command.arguments[:1] == ["-target"])]
    return (
        f" {shlex.join(words)}" if words and words[0].startswith(("-target", "--target=")) else ""
    )


def _linker_for_make(build: Path, launcher: list[str]) -> dict[str, str]:
    """For a makefile that links with `$(LD)`, which `CC` does not reach."""
    found = re.findall(r"^\s*LD\s*[:?]*=[ \t]*([^#\n]*[^#\s])", _makefile(build), re.MULTILINE)
    own = [each for each in found if not re.search(r"\$[({](CC|CXX)[)}]", each)]
    chosen = [each for each in own if "lld" in each or "clang" in each] or own
    return {"LD": f"{shlex.join(launcher).replace('$', '$$')} {chosen[-1]}"} if chosen else {}


def _makefile(build: Path) -> str:
    text = next(filter(None, (read_text(build / file) for file in MAKEFILES)), "")
    return text.replace("\\\n", " ")


def _own_flags(build: Path, name: str, recorded: Sequence[DriverCommand]) -> str:
    """What follows the compiler in the makefile's `CC`, which the line would replace."""
    pattern = rf"^{name}\s*(?:[:?]*=.*?clang\S*|\+=)[ \t]+([^#\n]*[^#\s])"
    found = re.findall(pattern, _makefile(build), re.MULTILINE)
    used = {word for command in recorded for word in command.arguments}
    # Make's command line or a condition may have set them aside.
    kept = [each for each in found if used.issuperset(w for w in each.split() if "$" not in w)]
    return "".join(f" {each}" for each in dict.fromkeys(kept))


def _configure_again(build: Path, launcher: list[str]) -> str | None:
    """For Autoconf. `make CC=...` would not reach libtool, which links with configure's CC."""
    values = dict(
        re.findall(r"^(CC|CXX|srcdir) = (.*)", read_text(build / "Makefile"), re.MULTILINE)
    )
    script = Path(values.pop("srcdir", "."), "configure")
    given = re.search(r"^ac_cs_config=(.*)", read_text(build / "config.status"), re.MULTILINE)
    compilers = {
        name: f"{shlex.join(launcher)} {value}"
        for name, value in values.items()
        if any(map(_is_clang, value.split())) and _LAUNCHER not in value
    }
    # configure splits CC at spaces, and takes quotes as they are.
    if not (given and compilers and (build / script).is_file()) or "'" in shlex.join(launcher):
        return None
    try:
        words = shlex.split("".join(shlex.split(given[1])))
    except ValueError:
        return None
    # A cache refuses another compiler.
    dropped = ("-C", "--config-cache", "--cache-file", *(f"{name}=" for name in compilers))
    words = [word for word in words if not word.startswith(dropped)]
    program = os.path.join(".", script)  # noqa: PTH118 (keeps the dot)
    return f"{shlex.join([program, *words])} {_assignments(compilers)}"


def _gn(build: Path, launcher: list[str]) -> str:
    """GN has no launcher of its own, but many projects' toolchains have Chromium's `cc_wrapper`."""
    files = read_text(build / "build.ninja.d").split()[1:]
    if not any("cc_wrapper" in read_text(build / file) for file in files if file != "./args.gn"):
        return f'# In tool("cc") and tool("cxx"), put this before clang: {shlex.join(launcher)}'
    value = re.sub(r'["$\\]', r"\\\g<0>", shlex.join(launcher))
    setting = shlex.quote(f'cc_wrapper = "{value}"')
    return f"printf '\\n%s\\n' {setting} >> {shlex.quote(str(build / 'args.gn'))}"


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
