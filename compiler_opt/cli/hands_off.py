"""The flags of `shrink` and `tune` that say what a policy must leave as it is."""

import dataclasses
import math
import os
import re
from pathlib import Path

from absl import flags

from compiler_opt.cli.command import Command
from compiler_opt.cli.terminal import Terminal
from compiler_opt.policy.exceptions import Exceptions
from compiler_opt.tune import state
from compiler_opt.tune.stage import Stage


def define(command: Command) -> None:
    text = "Leave the sources that match this glob, such as 'drivers/*' or isr.c, to plain clang."
    command.define(flags.DEFINE_multi_string, "exclude_files", [], text)
    text = "Leave to plain clang each file with a function in whose name this regex is found."
    command.define(flags.DEFINE_multi_string, "exclude_functions", [], text)
    text = "On bare metal, the percent by which a stack may grow, or inf. Default: 5."
    command.define(flags.DEFINE_float, "max_stack_growth", None, text, lower_bound=0)


def check(options: flags.FlagValues) -> None:
    for regex in options.exclude_functions:
        try:
            re.compile(regex)
        except re.error as error:
            raise flags.Error(f"--exclude_functions={regex} is not a regex: {error}") from None
    for name in ("exclude_files", "exclude_functions"):
        if "" in getattr(options, name):
            raise flags.Error(f"--{name} is empty")
    if math.isnan(options.max_stack_growth or 0):
        raise flags.Error("--max_stack_growth is not a number")


def applied(
    stage: Stage, options: flags.FlagValues, start: Path | None, terminal: Terminal
) -> Stage:
    """The flags add to what the saved policy, and the one in `start`, already exclude."""
    folders = [folder for folder in (stage.output / "saved_policy", start) if folder]
    stored = list(map(Exceptions.read, folders))
    given = list(map(_portable, options.exclude_files))
    scope = stage.scope.replace(folder=str(folders[0].absolute()))
    for glob in given:
        modules = (*stage.corpus.modules, *stage.corpus.skipped)
        alone = scope.replace(exclude_files=[glob])
        if not any(alone.excludes(module.source) for module in modules):
            example = modules[0].source or modules[0].name
            terminal.warn(f"--exclude_files={glob} matches no source. They look like {example}.")
    scope = scope.replace(
        exclude_files=sorted({*given, *(glob for each in stored for glob in each.exclude_files)}),
        exclude_functions=sorted(
            {*options.exclude_functions, *(r for each in stored for r in each.exclude_functions)}
        ),
    )
    percent = options.max_stack_growth
    # The saved policy's limit holds, or without one that of `start`.
    earlier = stored[0 if state.has_policy(stage.output) else -1]
    growth = earlier.max_stack_growth if percent is None else percent / 100
    return dataclasses.replace(stage, given_scope=scope, max_stack_growth=growth)


def _portable(glob: str) -> str:
    """A policy is committed, so it should not hold the path of this checkout."""
    here = os.getcwd() + "/"  # noqa: PTH109
    return "./" + glob.removeprefix(here) if glob.startswith(here) else glob
