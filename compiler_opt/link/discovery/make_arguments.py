"""Finds the arguments that make was given, from the compile commands that it ran.

It tries likely ones, and keeps each that brings `make -n` closer to the recorded commands.
"""

import collections
import itertools
import os
import re
import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from compiler_opt.clang.driver_command import DriverCommand
from compiler_opt.link.discovery.build_files import (
    MAKEFILES,
    has_makefile,
    other_makefiles,
    read_text,
)
from compiler_opt.link.discovery.make_steps import DryRun, Make

_SECONDS = 60
_MAX_VALUES = 6
_SELECTS = re.compile(
    r"(\w+_)?(PLAT(FORM)?|BOARD|TARGET|ARCH|MCU|CHIP|CPU|SOC|DEVICE|PORT|VARIANT|CONFIG|MODE"
    r"|PROFILE|BUILD(_?TYPE)?)",
    re.IGNORECASE,
)
_NAMES_FOLDER = re.compile(r"[OB]|(BUILD|OUT(PUT)?|OBJ)_?(DIR|BASE|ROOT|PATH)?", re.IGNORECASE)
# Bear leaves these out of the commands that it records.
_FOR_LINK = re.compile(
    r"-(nostdlib.*|nostartfiles|nodefaultlibs|nolibc|(no-)?pie|static.*|shared.*|rdynamic|s|r"
    r"|Wl,.*|Xlinker|[lLTuez].*)"
)


class _Score(NamedTuple):
    """Counts of the recorded commands that a dry run matches, in order of weight."""

    sources: int
    objects: int
    compilers: int
    minus_other_flags: int


class _Guess(NamedTuple):
    arguments: dict[str, list[str]]
    """Make's arguments, by the variable that they set, or under "makefile" and "goals"."""
    run: DryRun
    compiles: dict[tuple[str, str], DriverCommand]
    score: _Score


def _compiles(commands: Iterable[DriverCommand]) -> dict[tuple[str, str], DriverCommand]:
    """By the paths of source and output."""
    return {
        (_path(command, source), _path(command, command.output or "")): command
        for command in commands
        for source in command.code_sources
        if command.output or "-c" in command.arguments
    }


def _path(command: DriverCommand, name: str) -> str:
    return os.path.normpath(Path(command.directory, name))


def _compiler_name(command: DriverCommand) -> str:
    return Path(command.compiler).name


def goals(images: Sequence[Path], directory: Path) -> list[str]:
    """Each image's relative and absolute path, since make knows only the makefile's spelling."""
    return [*(os.path.relpath(image, directory) for image in images), *map(str, images)]


class ArgumentSearch:
    def __init__(
        self, make: Make, directory: Path, recorded: Sequence[DriverCommand], images: Sequence[Path]
    ) -> None:
        """`images` are the programs that the build may have made."""
        self._make = make
        self._directory = directory
        self._recorded = _compiles(recorded)
        self._goals = goals(images, directory)
        folders = dict.fromkeys([directory, *(Path(each.directory) for each in recorded)])
        files = [folder / name for folder in folders for name in MAKEFILES]
        files += [*other_makefiles(directory), *sorted(directory.glob("*/*.mk"))]
        self._text = "\n".join(map(read_text, files))

    def run(self, clock: Callable[[], float]) -> tuple[list[str], DryRun]:
        """The best arguments, and their dry run."""
        deadline = clock() + _SECONDS
        best = self._try({})
        tried: set[tuple[str, ...]] = set()
        while True:
            for name, words in self._candidates(best):
                # A candidate that failed is tried again once other sources or objects match.
                key = (name, *words, str(best.score[:2]))
                if key in tried or best.arguments.get(name) == words or clock() > deadline:
                    continue
                tried.add(key)
                if (guess := self._try(best.arguments | {name: words})).score > best.score:
                    best = guess
                    break
            else:
                return list(itertools.chain(*best.arguments.values())), best.run

    def _try(self, arguments: dict[str, list[str]]) -> _Guess:
        run = self._make.dry_run(self._directory, list(itertools.chain(*arguments.values())))
        compiles = _compiles(run.commands)
        pairs = self._pairs(compiles)
        score = _Score(
            len(pairs),
            len(self._recorded.keys() & compiles.keys()),
            sum(_compiler_name(real) == _compiler_name(dry) for real, dry in pairs),
            -sum(len(_compile_flags(real) ^ _compile_flags(dry)) for real, dry in pairs),
        )
        return _Guess(arguments, run, compiles, score)

    def _pairs(
        self, compiles: Mapping[tuple[str, str], DriverCommand]
    ) -> list[tuple[DriverCommand, DriverCommand]]:
        """Each recorded command with the dry run's for the same source."""
        by_source = {source: command for (source, _), command in compiles.items()}
        return [
            (command, compiles.get(key) or by_source[key[0]])
            for key, command in self._recorded.items()
            if key[0] in by_source
        ]

    def _candidates(self, best: _Guess) -> Iterator[tuple[str, list[str]]]:
        pairs = self._pairs(best.compiles)
        if not pairs and not has_makefile(self._directory):
            for file in other_makefiles(self._directory):
                yield "makefile", ["-f", file.name]
        settings: list[Iterable[tuple[str, str]]] = []
        if best.score.compilers < max(len(pairs), 1):
            settings.append(self._compilers())
        if incomplete := best.score.objects < len(self._recorded):
            settings.append(self._folders(best))
        for name, value in itertools.chain(*settings):
            yield name, [f"{name}={value}"]
        if incomplete and self._goals:
            yield "goals", self._goals
        flags = self._flags(pairs) if best.score.minus_other_flags else ()
        for name, value in itertools.chain(flags, self._switches() if incomplete else ()):
            yield name, [f"{name}={value}"]

    def _compilers(self) -> Iterator[tuple[str, str]]:
        if re.search(r"\bLLVM\b", self._text):
            yield "LLVM", "1"
        for command in {_compiler_name(c): c for c in self._recorded.values()}.values():
            yield "CXX" if "++" in _compiler_name(command) else "CC", shlex.quote(command.compiler)
        for name in re.findall(r"^\s*(\w+)\s*[:?]*=\s*gcc\s*$", self._text, re.MULTILINE):
            yield name, "clang"

    def _folders(self, best: _Guess) -> Iterator[tuple[str, str]]:
        """Variables that choose a board or an output folder, with values from the paths."""
        missing = [key for key in self._recorded if key not in best.compiles]
        unwanted = [key for key in best.compiles if key not in self._recorded]
        wanted, found = self._parts(missing), self._parts(best.compiles)
        values = [part for part, _ in wanted.most_common() if part not in found][:_MAX_VALUES]
        used = dict.fromkeys(re.findall(r"(?:\$[({]|ifn?def +)(\w+)", self._text))
        used |= dict.fromkeys(re.findall(r"\$(\w)\b", self._text))
        # First those that make asks for, then those whose default shows in the wrong paths.
        names = [name for name in re.findall(r"\w+", " ".join(best.run.errors)) if name in used]
        wrong = self._parts(unwanted).keys() - wanted.keys()
        defaults = re.findall(r"^\s*(\w+)\s*[:?]*=\s*(\S+)\s*$", self._text, re.MULTILINE)
        names += [name for name, value in defaults if value in wrong]
        names = sorted(filter(_SELECTS.fullmatch, used), key=len) + names
        names.sort(key=lambda name: not re.fullmatch(r"PLAT(FORM)?|BOARD", name))
        choices = [(name, value) for value in values for name in dict.fromkeys(names)]
        if best.score.sources < len(self._recorded):
            yield from choices
        if best.score.objects < best.score.sources:
            common = Path(os.path.commonpath([Path(output).parent for _, output in missing]))
            for folder in [common, *common.parents[:-1]]:
                if not self._directory.is_relative_to(folder):
                    inside = folder.is_relative_to(self._directory)
                    value = str(folder.relative_to(self._directory) if inside else folder)
                    spellings = (value, os.path.relpath(folder, self._directory), f"{value}/")
                    for name in filter(_NAMES_FOLDER.fullmatch, used):
                        yield from ((name, each) for each in spellings)
            yield from choices

    def _parts(self, compiles: Iterable[tuple[str, str]]) -> collections.Counter[str]:
        """The folder names in the paths, whole, in pairs, and split as `build-qemu` is."""
        parts: collections.Counter[str] = collections.Counter()
        for path in itertools.chain(*compiles):
            names = Path(os.path.relpath(path, self._directory)).parent.parts
            tails = [re.split(r"[-_.]", name, maxsplit=1)[-1] for name in names]
            pairs = map("/".join, itertools.pairwise(names))
            parts.update(dict.fromkeys([*names, *tails, *pairs], 1))
        return collections.Counter({part: n for part, n in parts.items() if part.strip("./")})

    def _flags(
        self, pairs: Sequence[tuple[DriverCommand, DriverCommand]]
    ) -> Iterator[tuple[str, str]]:
        """A link needs some of the compile flags too, such as the target and -flto."""
        for is_cxx, compiler, flags in ((False, "CC", "CFLAGS"), (True, "CXX", "CXXFLAGS")):
            alike = [pair for pair in pairs if ("++" in _compiler_name(pair[0])) == is_cxx]
            if not alike:
                continue
            real, dry = alike[0]
            shared = set.intersection(*(set(each.flags) for each, _ in alike))
            common = [flag for flag in _with_values(real.flags) if shared.issuperset(flag)]
            lacking = [flag for flag in common if flag not in _with_values(dry.flags)]
            if _compile_flags(dry) - _compile_flags(real):
                kept = [flag for flag in _with_values(dry.flags) if _FOR_LINK.fullmatch(flag[0])]
                yield flags, _for_make(itertools.chain(*common, *kept))
            if lacking:
                yield compiler, _for_make([real.compiler, *itertools.chain(*lacking)])

    def _switches(self) -> Iterator[tuple[str, str]]:
        compared = r"ifn?eq\s*\(\s*\$[({](\w+)[)}]\s*,\s*([\w.-]*)\s*\)"
        for name, value in re.findall(compared, self._text):
            yield name, "1" if value in ("", "0") else value
        yield from ((name, "1") for name in re.findall(r"ifn?def +(\w+)", self._text))


def _compile_flags(command: DriverCommand) -> set[tuple[str, ...]]:
    return {tuple(flag) for flag in _with_values(command.flags) if not _FOR_LINK.fullmatch(flag[0])}


def _with_values(flags: Sequence[str]) -> list[list[str]]:
    groups: list[list[str]] = []
    for flag in flags:
        if groups and (
            not flag.startswith("-") or groups[-1] in (["-mllvm"], ["-Xclang"], ["-Xlinker"])
        ):
            groups[-1].append(flag)
        else:
            groups.append([flag])
    return groups


def _for_make(words: Iterable[str]) -> str:
    return shlex.join(words).replace("$", "$$")
