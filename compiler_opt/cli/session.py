"""The flags and the set-up that all compiling commands share."""

import contextlib
import dataclasses
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from absl import flags

from compiler_opt.build.executor import Executor
from compiler_opt.build.progress import Budget
from compiler_opt.build.runner import Debugging
from compiler_opt.clang import toolchain
from compiler_opt.cli import STARTED, configuration
from compiler_opt.cli.command import Command
from compiler_opt.cli.terminal import Terminal
from compiler_opt.corpus import clang_version, corpus
from compiler_opt.errors import UserError
from compiler_opt.process.cancellation import CancellationManager

DEFAULT_BUDGET_SECONDS = 600
_UNIT_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600}


class DurationParser(flags.ArgumentParser):
    def parse(self, argument: Any) -> float:
        match = re.fullmatch(r"(\d+(?:\.\d*)?|\.\d+) ?([smh]?)", str(argument).strip().lower())
        if not match or float(match[1]) == 0:
            raise ValueError("give a time above zero, such as 600, 90s, 10m or 2h")
        return float(match[1]) * _UNIT_SECONDS[match[2]]


def define_gin(command: Command) -> None:
    command.define(flags.DEFINE_multi_string, "gin_files", [], "Gin files, read in order.")
    command.define(flags.DEFINE_multi_string, "gin_bindings", [], "Bindings, after the files.")


def define_clang(command: Command) -> None:
    define_gin(command)
    command.define(flags.DEFINE_string, "clang_path", None, "The compiler. Found by itself.")


def define_compiling(command: Command) -> None:
    define_clang(command)
    command.num_workers()
    text = "Compile on the workers of this Dask scheduler, such as tcp://127.0.0.1:8786."
    command.define(flags.DEFINE_string, "scheduler", None, text)
    text = "Seconds after which one compile is ended."
    command.define(flags.DEFINE_float, "compilation_timeout", 60, text, lower_bound=0.001)
    command.define(flags.DEFINE_bool, "quiet", True, "With --noquiet, print each compile command.")
    command.path("explicit_temps_dir", "Make each compile's work folder here, and keep it.")


def define_budget(command: Command, default: str = "10m") -> None:
    def define(*arguments: Any, **options: Any) -> None:
        flags.DEFINE(DurationParser(), *arguments, **options)

    text = f"Wall time for the whole command: 600, 90s, 10m or 2h. Default: {default}."
    command.define(define, "time_budget", None, text)
    command.define(flags.DEFINE_integer, "seed", 0, "Seeds all random choices.", lower_bound=0)


def define_root_dir(command: Command) -> None:
    default = os.environ.get("TEST_UNDECLARED_OUTPUTS_DIR")
    text = "Receives saved_policy/ and TensorBoard's curves."
    command.path("root_dir", text, required=True, default=default)


def budget(options: flags.FlagValues, bounded_otherwise: bool = False) -> Budget:
    default = math.inf if bounded_otherwise else DEFAULT_BUDGET_SECONDS
    return Budget(options.time_budget or default, STARTED, is_default=not options.time_budget)


def more_time(seconds: float, spent: Budget) -> str:
    """Advice for a run whose budget was too short, given the time that it is thought to need."""
    minutes = math.ceil(max(seconds, 2 * spent.seconds) / 60)
    return f"Repeat the command with --time_budget={minutes}m, or without a budget."


def configure(options: flags.FlagValues, terminal: Terminal) -> configuration.Configuration:
    chosen = configuration.read(options.gin_files, options.gin_bindings, terminal.command)
    for note in chosen.notes:
        terminal.warn(note)
    if "clang_path" in options and options.clang_path:
        tools = dataclasses.replace(chosen.tools, clang=options.clang_path)
        return dataclasses.replace(chosen, tools=tools)
    return chosen


def check_clang(
    manager: CancellationManager,
    paths: toolchain.ToolPaths,
    data: corpus.Corpus,
    terminal: Terminal,
    for_build: bool = False,
) -> toolchain.Toolchain:
    """The user's clang, else the one that made `data`, else a newer one.

    Not the last `for_build`: what was tuned with one version promises nothing about another.
    """
    needed = clang_version.major(data)
    found = toolchain.discover(manager, paths, needed, clang_version.places(data))
    if needed and found.major < needed:
        raise UserError(
            f"{found.clang} is version {found.version}, but the bitcode in {data.path} is from "
            f"clang {needed}.\n  Install clang {needed} or newer, and give it as --clang_path."
        )
    if needed and found.major > needed and not paths.clang:
        if for_build:
            remedy = f"Only {found.clang} was found. Give the build's own as --clang_path."
            if needed < toolchain.OLDEST:
                remedy = f"That is too old for a policy. Configure the build with {found.clang}."
            raise UserError(f"the build is compiled by clang {needed}.\n  {remedy}")
        terminal.warn(
            f"the bitcode in {data.path} is from clang {needed}, but {found.clang} compiles it, "
            "so sizes can differ from the build's. --clang_path chooses another."
        )
    return found


def _pool(
    options: flags.FlagValues,
    manager: CancellationManager,
    found: toolchain.Toolchain,
    terminal: Terminal,
) -> Executor:
    timeout = options.compilation_timeout
    debugging = Debugging(not options.quiet, options.explicit_temps_dir)
    if options.scheduler is None:
        return Executor(manager, found, options.num_workers, timeout, debugging)
    # Importing Dask takes a third of a second.
    from compiler_opt.build.cluster import ClusterExecutor

    return ClusterExecutor(manager, found, options.scheduler, timeout, debugging, terminal.say)


@contextlib.contextmanager
def compiling(
    options: flags.FlagValues,
    chosen: configuration.Configuration,
    data_path: Path,
    terminal: Terminal,
) -> Iterator[tuple[Executor, corpus.Corpus]]:
    """Checks the corpus and clang, then starts the workers."""
    data = corpus.load(data_path, chosen.edits)
    for warning in data.warnings():
        terminal.warn(warning)
    if chosen.edits.replace:
        for module in data.modules:
            module.arguments()  # Raises now, not halfway through, if a flag to replace is absent.
    with CancellationManager() as manager:
        manager.follow_job_control()
        found = check_clang(manager, chosen.tools, data, terminal)
        with _pool(options, manager, found, terminal) as pool:
            yield pool, data
