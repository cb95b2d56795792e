"""The flags of `shrink` and `tune` that say what a policy must leave as it is."""

import math
import os
import re

from absl import flags

from compiler_opt.cli.command import Command
from compiler_opt.search.kinds import KINDS
from compiler_opt.tune.stage import Restrictions


def define(command: Command) -> None:
    text = "Leave the sources that match this glob, such as 'drivers/*' or isr.c, to plain clang."
    command.define(flags.DEFINE_multi_string, "exclude_files", [], text)
    text = "Leave to plain clang each file with a function in whose name this regex is found."
    command.define(flags.DEFINE_multi_string, "exclude_functions", [], text)
    text = "On bare metal, the percent by which a stack may grow, or inf. Default: 5."
    command.define(flags.DEFINE_float, "max_stack_growth", None, text, lower_bound=0)
    text = "The kinds of change that the policy may make."
    command.define(flags.DEFINE_list, "kinds", ",".join(KINDS), text)


def read(options: flags.FlagValues) -> Restrictions:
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
    if not options.kinds or not set(options.kinds) <= set(KINDS):
        raise flags.Error(f"--kinds takes one or more of {', '.join(KINDS)}, with commas between")
    percent = options.max_stack_growth
    return Restrictions(
        list(map(_portable, options.exclude_files)),
        options.exclude_functions,
        None if percent is None else percent / 100,
        options.kinds,
    )


def _portable(glob: str) -> str:
    """A policy is committed, so it should not hold the path of this checkout."""
    here = os.getcwd() + "/"  # noqa: PTH109
    return "./" + glob.removeprefix(here) if glob.startswith(here) else glob
