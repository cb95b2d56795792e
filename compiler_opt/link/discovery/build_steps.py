"""Lists the commands that a build runs, without running or changing it."""

import dataclasses
import os
import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from compiler_opt.clang import configurations
from compiler_opt.clang.build_object import BuildObject
from compiler_opt.clang.driver_command import DriverCommand
from compiler_opt.errors import UserError
from compiler_opt.link.discovery import make_arguments, make_steps, ninja_steps
from compiler_opt.link.discovery.build_files import (
    MAKEFILES,
    has_makefile,
    other_makefiles,
    read_text,
)
from compiler_opt.link.discovery.make_steps import DryRun, Make
from compiler_opt.link.discovery.steps import BuildStep, Unreadable, split
from compiler_opt.process.cancellation import CancellationManager

# Each folder with a makefile of its own may take a search for make's arguments.
_MAX_MAKE_FOLDERS = 20


@dataclasses.dataclass(frozen=True)
class StepListing:
    steps: list[BuildStep]
    from_make: bool = False
    """Whether they come from `make -n`, and so may lack arguments that the user gave to make."""
    notes: Sequence[str] = ()


def read(
    top: Path,
    objects: Sequence[BuildObject],
    manager: CancellationManager,
    make_command: str = "",
    search_make: bool = True,
) -> StepListing:
    """`make_command` is the user's own, as typed in the build folder. Raises `Unreadable`."""
    recorded = [item.command for item in objects if item.command]
    if make_command:
        return _given_make(top, objects, make_command, manager)
    # The database may be outside the build folder, so the first command's folder is tried too.
    for folder in dict.fromkeys([top, *(Path(each.directory) for each in recorded[:1])]):
        names = dict.fromkeys(map(configurations.of, recorded))
        manifests = [m for name in names if (m := folder / f"build-{name}.ninja").is_file()]
        if manifests := manifests or list(folder.glob("build.ninja")):
            return StepListing(
                [step for each in manifests for step in ninja_steps.read(each, manager)]
            )
        if (folder / "CMakeFiles" / "TargetDirectories.txt").is_file():
            return StepListing(_cmake_steps(folder))
    if steps := _kbuild_steps(objects):
        return StepListing(steps)
    return _found_make(top, objects, recorded, manager) if search_make else StepListing([])


def _cmake_steps(top: Path) -> list[BuildStep]:
    """The link steps of CMake's Makefiles, and their rules for custom commands."""
    steps = []
    for line in read_text(top / "CMakeFiles" / "TargetDirectories.txt").splitlines():
        steps.append(BuildStep.parse(read_text(Path(line, "link.txt")), Path(line).parents[1]))
        rules = re.findall(r"^(\S+):.*\n((?:\t.*\n)+)", read_text(Path(line, "build.make")), re.M)
        for output, recipe in rules:
            lines = [each for each in recipe.splitlines() if "$(" not in each]
            steps += [BuildStep.parse(each, top, output) for each in lines]
    return steps


def _kbuild_steps(objects: Sequence[BuildObject]) -> list[BuildStep]:
    """Kbuild keeps the command that made `X` in `.X.cmd`."""
    saved = [i for i in objects if i.path.with_name(f".{i.path.name}.cmd").is_file()]
    if not saved:
        return []
    top = min((item.directory for item in saved), key=lambda folder: len(folder.parts))
    steps = []
    for file in sorted(top.rglob(".*.cmd")):
        found = re.match(r"(?:saved)?cmd_(\S+) := (.*)", read_text(file))
        # Skip the files of a nested build, such as another O= folder: their paths do not fit.
        if found and (top / found[1]).parent == file.parent and (top / found[1]).exists():
            script = found[2].replace("$$", "$").replace("$(pound)", "#")
            steps.append(BuildStep.parse(script, top, found[1]))
    return steps


def _given_make(
    top: Path, objects: Sequence[BuildObject], typed: str, manager: CancellationManager
) -> StepListing:
    try:
        commands = split(typed, top)
    except ValueError as error:
        raise UserError(f"--make_command={typed} cannot be read: {error}.") from None
    if not commands or any(Path(each.compiler).name not in ("make", "gmake") for each in commands):
        raise UserError(
            f"--make_command={typed} runs something other than make.\n"
            '  Give make with its arguments, as in --make_command="make BOARD=pico".'
        )
    directories = [Path(os.path.realpath(each.directory)) for each in commands]
    steps = []
    with make_steps.in_copy(manager, [*_folders(top, objects), *directories]) as (make, _):
        for command, directory in zip(commands, directories, strict=True):
            make.set_environment(command.environment)
            run = make.dry_run(directory, command.arguments)
            if run.errors and not _outputs(run):
                raise UserError(f"--make_command={typed} fails. Correct it: {run.errors[0]}")
            steps += make.steps(run)
    return StepListing(steps, True)


def _found_make(
    top: Path,
    objects: Sequence[BuildObject],
    recorded: Sequence[DriverCommand],
    manager: CancellationManager,
) -> StepListing:
    folders = sorted({Path(each.directory) for each in recorded}, key=lambda f: (len(f.parts), f))
    starts = [
        folder
        for folder in dict.fromkeys([top, *folders])
        if has_makefile(folder) or other_makefiles(folder)
    ]
    if not starts:
        raise Unreadable(f"{top} has neither a build.ninja nor a Makefile")
    times = [item.path.stat().st_mtime for item in objects if item.path.is_file()]
    steps: list[BuildStep] = []
    notes: list[str] = []
    entered: set[Path] = set()
    with make_steps.in_copy(manager, _folders(top, objects)) as (make, copy):
        images = [each for each in copy.images if each.stat().st_mtime >= min(times, default=0)]
        for folder in starts:
            if folder in entered or len(notes) >= _MAX_MAKE_FOLDERS:
                continue
            # A recipe that says `make` instead of `$(MAKE)` is not followed by make -n.
            apart = set(starts) - {folder} if _calls_plain_make(folder) else set()
            left = [each for each in recorded if Path(each.directory) not in entered | apart]
            words, run = _dry_run(make, folder, left, images, manager)
            entered |= {folder, *(directory for _, directory, _ in run.lines)}
            steps += make.steps(run)
            place = [] if folder == top else ["-C", os.path.relpath(folder, top)]
            notes.append(shlex.join(["make", *place, *(w for w in words if "=" in w)]))
            if run.errors and not _outputs(run):
                notes[-1] += f", which says: {run.errors[0]}"
    if notes == ["make"]:
        return StepListing(steps, True)
    return StepListing(steps, True, [f"Taking the build to be: {'; '.join(notes)}"])


def _dry_run(
    make: Make,
    folder: Path,
    recorded: Sequence[DriverCommand],
    images: Sequence[Path],
    manager: CancellationManager,
) -> tuple[list[str], DryRun]:
    if (folder / "Makefile.in").is_file() or "\nam__cd = " in read_text(folder / "Makefile"):
        # configure has written the settings into the makefiles, unless make was given others.
        run = make.dry_run(folder, [])
        printed = "\n".join(line for line, _, _ in run.lines)
        if "--mode=" in printed or all(Path(c.compiler).name in printed for c in recorded):
            return [], run
    words, run = make_arguments.ArgumentSearch(make, folder, recorded, images).run(manager.clock)
    made = _outputs(run)
    if others := [image for image in images if image not in made]:
        # The default goal may leave out programs that the build made.
        more = make.dry_run(folder, [*words, *make_arguments.goals(others, folder)])
        run = DryRun(run.lines + more.lines, run.errors)
    return words, run


def _calls_plain_make(folder: Path) -> bool:
    texts = (read_text(folder / name) for name in MAKEFILES)
    return any(re.search(r"^\t(.*[\s;&(])?[@-]*make\b", text, re.MULTILINE) for text in texts)


def _outputs(run: DryRun) -> set[Path]:
    return {Path(c.directory, c.output).resolve() for c in run.commands if c.output}


def _folders(top: Path, objects: Sequence[BuildObject]) -> list[Path]:
    folders = {top}
    for item in objects:
        files = (item.path, item.directory / item.subject)
        folders |= {item.directory, *(Path(os.path.normpath(file.parent)) for file in files)}
    return sorted(folders)
