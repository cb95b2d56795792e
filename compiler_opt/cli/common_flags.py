"""The flags that several commands share."""

import dataclasses
import math
import os
import re
from typing import Any

from absl import flags

from compiler_opt.build.compile_options import CompileOptions
from compiler_opt.build.runner import Debugging
from compiler_opt.build.time_plan import Budget, seconds_for_a_gain
from compiler_opt.cli import STARTED, configuration
from compiler_opt.cli.command import Command
from compiler_opt.cli.terminal import Terminal
from compiler_opt.policy.directory import PolicyDirectory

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


def define_time_budget(command: Command, default: str) -> None:
    def define(*arguments: Any, **options: Any) -> None:
        flags.DEFINE(DurationParser(), *arguments, **options)

    text = f"Wall time for the whole command: 600, 90s, 10m or 2h. Default: {default}."
    command.define(define, "time_budget", None, text)


def define_budget(command: Command, default: str = "10m") -> None:
    define_time_budget(command, default)
    command.define(flags.DEFINE_integer, "seed", 0, "Seeds all random choices.", lower_bound=0)


def define_root_dir(command: Command) -> None:
    default = os.environ.get("TEST_UNDECLARED_OUTPUTS_DIR")
    text = "Receives saved_policy/ and TensorBoard's curves."
    command.path("root_dir", text, required=True, default=default)


def policy(options: flags.FlagValues) -> PolicyDirectory:
    """That of --policy_path, or else the bundled one."""
    named = options.policy_path
    return PolicyDirectory(named) if named else PolicyDirectory.bundled()


def budget(options: flags.FlagValues, bounded_otherwise: bool = False) -> Budget:
    default = math.inf if bounded_otherwise else DEFAULT_BUDGET_SECONDS
    return Budget(options.time_budget or default, STARTED, is_default=not options.time_budget)


def more_time(build_seconds: float, spent: Budget) -> str:
    """Advice for a run whose budget was too short, given what a build takes."""
    minutes = math.ceil(max(seconds_for_a_gain(build_seconds), 2 * spent.seconds) / 60)
    return f"Repeat the command with --time_budget={minutes}m, or without a budget."


def configure(options: flags.FlagValues, terminal: Terminal) -> configuration.Configuration:
    chosen = configuration.read(options.gin_files, options.gin_bindings, terminal.command)
    for note in chosen.notes:
        terminal.warn(note)
    if "clang_path" in options and options.clang_path:
        tools = dataclasses.replace(chosen.tools, clang=options.clang_path)
        return dataclasses.replace(chosen, tools=tools)
    return chosen


def local_options(options: flags.FlagValues, chosen: configuration.Configuration) -> CompileOptions:
    """For a command that compiles only on this machine, with no limit on a compile's time."""
    workers = (options.num_workers, math.inf, None)
    return CompileOptions(chosen.tools, chosen.edits, *workers, Debugging())


def compile_options(
    options: flags.FlagValues, chosen: configuration.Configuration
) -> CompileOptions:
    """From the flags of `define_compiling`."""
    debugging = Debugging(not options.quiet, options.explicit_temps_dir)
    workers = (options.num_workers, options.compilation_timeout, options.scheduler)
    return CompileOptions(chosen.tools, chosen.edits, *workers, debugging)
