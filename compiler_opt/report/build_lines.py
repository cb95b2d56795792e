"""The line that puts a policy into a build, for each build system.

A team commits it, so it names the launcher without its folder, and the policy relative to `$PWD`.
"""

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

from compiler_opt import ownership
from compiler_opt.clang import configurations
from compiler_opt.clang.driver_command import DriverCommand
from compiler_opt.corpus.user_build import read_build
from compiler_opt.errors import UserError
from compiler_opt.link.discovery.build_files import (
    MAKEFILES,
    read_text,
)
from compiler_opt.policy.directory import PolicyDirectory
from compiler_opt.process import atomic

LAUNCHER = "compiler-opt-cc"
_CMAKE_INCLUDE = Path(__file__).with_name("compiler-opt.cmake")
_MESON_VARIABLES = (
    *("c_args", "cpp_args", "c_link_args", "cpp_link_args"),
    *("pkg_config_path", "cmake_prefix_path"),
)


def _flags(policy_path: Path, base: Path) -> list[str]:
    """The launcher's. The path leads through `base`, so that `$PWD` can take its place."""
    if PolicyDirectory(policy_path).is_bundled:
        return []
    return [f"--policy_path={base}/{os.path.relpath(policy_path, base)}"]


def _cmake(launcher: list[str], in_link: bool) -> dict[str, str]:
    words = ";".join(word.replace(";", r"\;") for word in launcher)
    tools = ["COMPILER", *["LINKER"] * in_link]
    return {f"-DCMAKE_{each}_{tool}_LAUNCHER": words for tool in tools for each in ("C", "CXX")}


def cmake_options(policy_path: Path) -> list[str]:
    """Arguments for `cmake` on this machine, where the launcher need not be on PATH."""
    folders = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])
    launcher = [shutil.which(LAUNCHER, path=folders) or LAUNCHER, *_flags(policy_path, Path.cwd())]
    options = _cmake(launcher, not PolicyDirectory(policy_path).link.is_empty)
    return [f"{name}={value}" for name, value in options.items()]


def check_cmake_include(output: Path) -> None:
    first_words = _CMAKE_INCLUDE.read_bytes().partition(b".")[0]
    ownership.check_file(
        output / _CMAKE_INCLUDE.name,
        lambda path: ownership.head(path, len(first_words)) == first_words,
    )


def write_cmake_include(output: Path, build: Path) -> None:
    """Beside the policy in `output`, if the build is CMake's."""
    if (build / "CMakeCache.txt").is_file():
        atomic.write(output / _CMAKE_INCLUDE.name, _CMAKE_INCLUDE.read_bytes())


@dataclasses.dataclass(frozen=True)
class Instructions:
    # A shell command each for CMake, Make and Meson, and in a GN build for GN.
    lines: dict[str, str] = dataclasses.field(default_factory=dict)
    # The system whose line changes the user's own build folder, and keeps its flags.
    system: str | None = None
    # What must follow that line: no build system compiles again because of a launcher alone.
    rebuild: str | None = None
    # What to tell the user, for their own system alone: pairs of a sentence and a line.
    steps: Sequence[tuple[str, str]] = ()


def instructions(
    policy_path: Path,
    clang: Path,
    in_link: bool = False,
    build: Path | None = None,
    targets: Sequence[str] = (),
) -> Instructions:
    """With `in_link`, links go through the launcher too. `targets` are those of --link_target."""
    here = Path.cwd()
    launcher = [LAUNCHER, *_flags(policy_path, here)]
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
        "CMake": f"cmake -B build {_assignments(_cmake(launcher, in_link), here)}",
        "Make": f"make {_assignments(make, here)}",
        "Meson": f"{_assignments(compilers, here)} meson setup build",
    }

    def own(system: str, line: str, rebuild: str, *first: str) -> Instructions:
        what, shown = first or ("Configure your build with this line:", line)
        steps = [(what, shown), ("Then rebuild:", rebuild)]
        return Instructions(lines | {system: line}, system, rebuild, steps)

    folder = shlex.quote(os.path.relpath(build or here))
    if build and (cache := read_text(build / "CMakeCache.txt")):
        command, line = _cmake_include(policy_path.with_name(_CMAKE_INCLUDE.name), cache)
        names = configurations.choose(recorded, targets)
        choices = [f" --config {shlex.quote(name)}" for name in names] or [""]
        rebuild = " && ".join(f"cmake --build {folder}{choice}" for choice in choices)
        what = "Add this line to the end of your top CMakeLists.txt:"
        return own("CMake", f"cmake {folder} {command}", rebuild, what, line)
    if build and (again := _configure_again(build, policy_path)):
        rebuild = f"make -C {folder} clean && make -C {folder}"
        return own("Make", f"(cd {folder} && {again})", rebuild)
    if build and (build / "args.gn").is_file():
        return own("GN", *_gn(build, policy_path, folder))
    if build and (again := _meson_again(build, policy_path)):
        return own(
            "Meson", f"{_assignments(compilers, here)} {again}", f"meson compile -C {folder}"
        )
    if build and _makefile(build):
        line = "make" + f" -C {folder}" * (folder != ".") + lines["Make"].removeprefix("make")
        what = "Build from clean with this line, and keep your own arguments for make in front:"
        return Instructions(lines, steps=[(what, line)])
    what = f"Put this in front of clang in your compile{' and link' * in_link} commands:"
    return Instructions(lines, steps=[(what, " ".join(_quoted(word, here) for word in launcher))])


def _cmake_include(script: Path, cache: str) -> tuple[str, str]:
    """An option for `cmake`, and a line for CMakeLists.txt that does the same."""
    values = dict(re.findall(r"^(CMAKE_HOME_DIRECTORY|CMAKE_PROJECT_NAME):\w+=(.*)", cache, re.M))
    here, name = Path.cwd(), values.get("CMAKE_PROJECT_NAME", "")
    option = {f"-DCMAKE_PROJECT_{name}_INCLUDE": f"{here}/{os.path.relpath(script)}"}
    path = os.path.relpath(script.resolve(), Path(values.get("CMAKE_HOME_DIRECTORY", "")).resolve())
    if not re.fullmatch(r"[\w./+-]+", path):
        path = '"{}"'.format(re.sub(r'["$\\]', r"\\\g<0>", path))
    return _assignments(option, here), f"include({path})"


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


def _configure_again(build: Path, policy_path: Path) -> str | None:
    """For Autoconf. `make CC=...` would not reach libtool, which links with configure's CC."""
    launcher = [LAUNCHER, *_flags(policy_path, build)]
    values = dict(
        re.findall(r"^(CC|CXX|srcdir) = (.*)", read_text(build / "Makefile"), re.MULTILINE)
    )
    script = Path(values.pop("srcdir", "."), "configure")
    given = re.search(r"^ac_cs_config=(.*)", read_text(build / "config.status"), re.MULTILINE)
    compilers = {
        name: f"{shlex.join(launcher)} {value}"
        for name, value in values.items()
        if any(map(_is_clang, value.split())) and LAUNCHER not in value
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
    return f"{shlex.join([program, *words])} {_assignments(compilers, build)}"


def _gn(build: Path, policy_path: Path, folder: str) -> tuple[str, str, str, str]:
    """A command, the one to rebuild, and the step to commit as a sentence and a line.

    GN has no launcher of its own, but many projects' toolchains have Chromium's `cc_wrapper`.
    """
    # Ninja runs every command in the build folder.
    launcher = shlex.join([LAUNCHER, f"--policy_path={os.path.relpath(policy_path, build)}"])
    files, rebuild = read_text(build / "build.ninja.d").split()[1:], f"ninja -C {folder}"
    if not any("cc_wrapper" in read_text(build / file) for file in files if file != "./args.gn"):
        what = 'In tool("cc") and tool("cxx"), put this before clang:'
        return f"# {what} {launcher}", rebuild, what, launcher
    setting = 'cc_wrapper = "{}"'.format(re.sub(r'["$\\]', r"\\\g<0>", launcher))
    command = f"printf '\\n%s\\n' {shlex.quote(setting)} >> {folder}/args.gn"
    return command, rebuild, f"Add this line to {folder}/args.gn:", setting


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

    folders = (build, read("meson-info")["directories"]["source"])
    words = ["meson", "setup", "--wipe", *map(os.path.relpath, folders)]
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


def _assignments(values: dict[str, str], base: Path) -> str:
    return " ".join(f"{shlex.quote(name)}={_quoted(value, base)}" for name, value in values.items())


def _quoted(text: str, base: Path) -> str:
    """For a shell that is in `base`."""
    before, found, after = text.partition(f"{base}/")
    # A shell at a prompt would expand an exclamation mark between double quotes.
    if not found or "!" in text:
        return shlex.quote(text)
    before, after = (re.sub(r'["$`\\]', r"\\\g<0>", each) for each in (before, after))
    return f'"{before}$PWD/{after}"'


def _short(program: Path) -> str:
    return program.name if shutil.which(program.name) == str(program) else str(program)
