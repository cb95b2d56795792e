"""Builds the Ninja build tool, shrinks it, builds it again through the launcher, and runs it."""

import dataclasses
import os
import re
from collections.abc import Sequence
from pathlib import Path

from absl import flags

from compiler_opt import ownership
from compiler_opt.build.time_plan import Budget
from compiler_opt.build.user_corpus import BuildFlags
from compiler_opt.clang import toolchain
from compiler_opt.cli import common_flags, restriction_flags, shrink
from compiler_opt.cli.command import Command
from compiler_opt.cli.evaluate import change
from compiler_opt.cli.terminal import Terminal
from compiler_opt.corpus.sample_project import COMPILE_FLAGS, LINK_FLAGS, NINJA
from compiler_opt.errors import UserError
from compiler_opt.link import sizes
from compiler_opt.process.cancellation import CancellationManager, ProcessFailed
from compiler_opt.report.build_lines import cmake_options
from compiler_opt.shrink import check_replaceable
from compiler_opt.tune.output import TuningOutput

# What shrink gains depends on how many builds it has time for. So the demo gives it the time of
# this many, and a slower machine gets more time.
_BUILDS = 30
_FEWEST_SECONDS, _MOST_SECONDS = 150, 900
_BUILD_FILE = """\
rule shout
  command = tr a-z A-Z < $in > $out
build loud: shout quiet
"""


def main(arguments: Sequence[str] | None = None) -> None:
    command = Command("compiler-opt demo", __doc__)
    command.path(
        "output_dir", "Receives the sources, builds and report.", default="compiler-opt-demo"
    )
    restriction_flags.define(command)
    common_flags.define_compiling(command)
    common_flags.define_budget(command, default=f"that of {_BUILDS} builds, for the shrink step")
    command.run(_run, arguments)


def _run(options: flags.FlagValues) -> None:
    output = options.output_dir.absolute()
    source, plain, shrunk = output / "source", output / "plain", output / "shrunk"
    result = output / "result"
    ownership.check_folder(source, _is_ninja_package)
    for build in (plain, shrunk):
        ownership.check_folder(build, lambda folder: _is_build_of(source, folder))
    check_replaceable(TuningOutput(result))
    restriction_flags.read(options)  # A faulty flag fails before the first build.
    chosen = common_flags.configure(options, Terminal("demo"))
    with CancellationManager() as manager:
        tools = toolchain.discover(manager, chosen.tools)
        print(
            f"1. Building Ninja with clang {tools.version} {COMPILE_FLAGS} {LINK_FLAGS}", flush=True
        )
        _fetch(manager, source)
        NINJA.configure(manager, source, plain, tools.clang)
        build_seconds = _build_from_clean(manager, plain, options.num_workers)

        default = min(max(_BUILDS * build_seconds, _FEWEST_SECONDS), _MOST_SECONDS)
        budget = Budget(options.time_budget or default)
        print(f"2. Running compiler-opt shrink on it, for {budget.seconds:.0f} s", flush=True)
        shrink.run(options, BuildFlags(plain), result, budget, advise=False)

        print("3. Building again, through compiler-opt-cc", flush=True)
        through = cmake_options(Path(TuningOutput(result).policy))
        NINJA.configure(manager, source, shrunk, tools.clang, through)
        _build_from_clean(manager, shrunk, options.num_workers)

        print("4. Running the smaller program:", _try(manager, shrunk / "ninja"))
        before, after = sizes.measure(manager, tools, [plain / "ninja", shrunk / "ninja"])
    print(f"\nninja (text + data): {change(before.total, after.total)}")
    print(f"Report: {result / 'report.html'}")


def _build_from_clean(manager: CancellationManager, build: Path, workers: int) -> float:
    """Returns the seconds that it took."""
    manager.run(["ninja", "-C", build, "-t", "clean"])
    started = manager.clock()
    NINJA.build(manager, build, workers)
    return manager.clock() - started


def _is_ninja_package(folder: Path) -> bool:
    return (folder / "src" / "ninja.cc").exists() and (folder / "debian").exists()


def _is_build_of(source: Path, folder: Path) -> bool:
    cache = folder / "CMakeCache.txt"
    if not cache.is_file():
        # All that an interrupted CMake leaves.
        return [entry.name for entry in folder.iterdir()] == ["CMakeFiles"]
    home = re.search(rb"^CMAKE_HOME_DIRECTORY:INTERNAL=(.*)", cache.read_bytes(), re.MULTILINE)
    return home is not None and Path(os.fsdecode(home[1])).resolve() == source.resolve()


def _fetch(manager: CancellationManager, source: Path) -> None:
    try:
        NINJA.fetch(manager, source)
    except ProcessFailed as failure:
        if "find version" not in str(failure):
            raise
        package = NINJA.package.partition("=")[0]
        print(f"   apt does not give {NINJA.package}; trying this system's {package}", flush=True)
        dataclasses.replace(NINJA, package=package).fetch(manager, source)


def _try(manager: CancellationManager, ninja: Path) -> str:
    with manager.scratch_folder() as folder:
        (folder / "build.ninja").write_text(_BUILD_FILE)
        (folder / "quiet").write_text("it works")
        manager.run([ninja], cwd=folder)
        if (result := (folder / "loud").read_text()) != "IT WORKS":
            raise UserError(f"{ninja} built {result!r} instead of 'IT WORKS'")
    return result
