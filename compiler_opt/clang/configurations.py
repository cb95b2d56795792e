"""Chooses among the configurations of CMake's Ninja Multi-Config, which share one database."""

import collections
import re
from collections.abc import Sequence
from pathlib import Path

from compiler_opt.clang.driver_command import DriverCommand

_DEFINITION = re.compile(r'-DCMAKE_INTDIR="(.+)"')
_LEVELS = ("0", "g", "1", "fast", "3", "2", "s", "z")


def of(command: DriverCommand) -> str:
    """The command's configuration, or the empty string."""
    return next((match[1] for word in command.flags if (match := _DEFINITION.fullmatch(word))), "")


def choose(commands: Sequence[DriverCommand], targets: Sequence[str] = ()) -> list[str]:
    """The configurations that `targets` name, as in `Release/app`.

    Without any, the built ones with the best -O level for size.
    """
    groups = collections.defaultdict(list)
    for command in commands:
        if name := of(command):
            groups[name].append(command)
    if named := [name for name in groups if any(name in Path(each).parts for each in targets)]:
        return named
    built = [
        name
        for name, group in groups.items()
        if any(each.output and Path(each.directory, each.output).exists() for each in group)
    ]
    ranks = {name: max(map(_rank, groups[name])) for name in built or groups}
    best = [name for name, rank in ranks.items() if rank == max(ranks.values())]
    return best if built else best[:1]


def _rank(command: DriverCommand) -> int:
    return _LEVELS.index(command.optimization) if command.optimization in _LEVELS else 0
