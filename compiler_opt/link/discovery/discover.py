"""Finds out how a build links its modules, so that the user's own links can measure them."""

import dataclasses
import os
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path

from compiler_opt.clang.build_object import BuildObject
from compiler_opt.clang.toolchain import Toolchain
from compiler_opt.errors import UserError
from compiler_opt.link.discovery import build_steps, build_tools, link_choice, steps
from compiler_opt.link.discovery.link_choice import listed
from compiler_opt.link.discovery.spec_reader import SpecReader
from compiler_opt.link.discovery.verification import WAYS_TO_TELL, Verifier, brief
from compiler_opt.link.formats import is_image
from compiler_opt.link.link_plan import LinkPlan
from compiler_opt.link.linker_command import LinkerCommand
from compiler_opt.link.spec import LinkSpec, modules_in
from compiler_opt.process.cancellation import CancellationManager, ProcessFailed

# Make also runs the compiler and the linker with these arguments, only to ask them things.
_QUESTIONS = re.compile(r"(-[vV]|--version|--?print-\S+|-dump\w+)?")


@dataclasses.dataclass(frozen=True)
class GivenLink:
    """A link command as the user would type it in `directory`. Steps may be joined by `&&`."""

    command: str
    directory: Path


@dataclasses.dataclass(frozen=True)
class ExtractedBuild:
    """What the search for links needs to know of a build and its corpus."""

    origin: Path
    """The compilation database."""
    top: Path
    """The build folder."""
    objects: Sequence[BuildObject]
    modules: Mapping[str, BuildObject]
    """The objects that gave a module, by the module's name."""
    corpus: Path
    native_objects: Callable[[Collection[str]], Mapping[str, bytes]]
    """Gives the native object of each of those modules that compiles."""


def discover(
    manager: CancellationManager,
    toolchain: Toolchain,
    build: ExtractedBuild,
    given: Sequence[GivenLink] = (),
    targets: Sequence[str] = (),
    make_command: str = "",
    launcher: tuple[str, ...] = (),
) -> tuple[LinkPlan, list[str]]:
    """The links that measure the build, and sentences that tell the user which they are and why.

    It lists the build's links, chooses those that the user ships, and runs each once to check it.
    `given`, `targets` and `make_command` are the user's flags. `launcher` applies the policy that
    the build may have been made with.
    """
    top, modules = build.top, build.modules
    reader = SpecReader(manager, toolchain, top, modules)
    listing, found, problems = _listed_links(reader, build, manager, make_command, bool(given))
    specs, given_targets = _specs(reader, found, given, build.origin)
    choice = link_choice.choose(
        specs,
        reader.archives,
        {name: item.real_source for name, item in modules.items()},
        given_targets,
        targets,
        build_tools.not_installed(specs, top),
        build_tools.find(specs, listing.steps, modules, top),
        complete=not given and not problems and _covers(specs, reader, modules, listing),
    )

    objects = build.native_objects({name for spec in choice.chosen for name in spec.modules})
    verifier = Verifier(manager, toolchain, top, objects, listing.from_make, given_targets)
    matched = [verifier.match_lto(spec, modules, launcher) for spec in choice.chosen]
    working = verifier.run(matched)
    if not given and not targets:
        working = verifier.without_small_tools(working)

    unmeasured = verifier.unmeasured
    notes = _measures(working, modules.keys() - choice.skipped_modules)
    notes += ([] if given else [*listing.notes, *problems]) + verifier.notes
    if not any(spec.modules for spec in specs):
        if not reader.archives:
            unmeasured = unmeasured or _some_image(top, build.corpus)
        if not problems and listing.from_make and not reader.archives:
            notes.append(f"Your own link is not known: make -n shows none. {WAYS_TO_TELL}")
        elif not problems:
            notes.append("The build links no program or shared library.")
    if choice.skipped or choice.skipped_modules:
        why = "not asked for" if given or targets else "tests, examples, build tools or unused"
        parts = [spec.target for spec in choice.skipped]
        count = _count(choice.skipped_modules)
        notes.append(f"Left out as {why}: {listed(parts) + ', with ' if parts else ''}{count}.")
    skipped = tuple(sorted(choice.skipped_modules))
    return LinkPlan(tuple(working), skipped, unmeasured=tuple(unmeasured)), notes


def _listed_links(
    reader: SpecReader,
    build: ExtractedBuild,
    manager: CancellationManager,
    make_command: str,
    has_given: bool,
) -> tuple[build_steps.StepListing, list[LinkerCommand], list[str]]:
    """The build's steps, the links among them, and a sentence for each that cannot be read."""
    try:
        listing = build_steps.read(build.top, build.objects, manager, make_command, not has_given)
    except steps.Unreadable as error:
        problem = f"Your own link is not known: {error}. {WAYS_TO_TELL}"
        return build_steps.StepListing([]), [], [problem]
    found, problems = [], []
    for command in (command for step in listing.steps for command in step.commands):
        reader.note_archive(command, may_be_part=listing.from_make)
        if reader.is_link(command) and not _QUESTIONS.fullmatch(" ".join(command.arguments)):
            try:
                found.append(reader.resolve(command))
            except ProcessFailed as error:
                problems.append(f"The link of {command.output} cannot be read: {brief(error)}")
    # make -n also lists links that the user's build did not run. Their outputs do not exist.
    if listing.from_make and any(not c.is_partial and c.real_output.exists() for c in found):
        found = [each for each in found if each.is_partial or each.real_output.exists()]
    return listing, found, problems


def _specs(
    reader: SpecReader, found: Sequence[LinkerCommand], given: Sequence[GivenLink], origin: Path
) -> tuple[list[LinkSpec], list[str]]:
    """The specs of all links, and the targets of the given ones, which replace those found."""
    commands = [command for each in given for command in _given_links(reader, each)]
    targets = [reader.name_of(each.real_output) for each in commands if not each.is_partial]
    if len(set(targets)) < len(targets):
        raise UserError("two link commands have the same output. Give each its own with -o.")
    specs = reader.specs([*found, *commands])
    for spec in specs:
        if spec.target in targets and not spec.modules:
            raise UserError(
                f"the link command for {spec.name} uses no object that {origin} compiles."
                f"\n  Check that its paths start from {spec.directory}, and build the project."
            )
    return specs, targets


def _given_links(reader: SpecReader, given: GivenLink) -> list[LinkerCommand]:
    subject = f"the link command `{given.command}`"
    if not given.directory.is_dir():
        raise UserError(f"{subject} is to run in {given.directory}, which is not a folder.")
    if "$(" in given.command or "`" in given.command:
        raise UserError(f"{subject} runs other commands for its words. Write their output instead.")
    try:
        commands = steps.split(given.command, given.directory.resolve())
        for command in commands:
            reader.note_archive(command)
        found = list(map(reader.resolve, filter(reader.is_link, commands)))
    except (ValueError, ProcessFailed) as error:
        raise UserError(f"{subject} cannot be read. Correct it: {brief(error)}") from None
    if not found:
        raise UserError(
            f"{subject} links nothing.\n"
            "  Give the compiler's or linker's own command, as `make -n` prints it."
        )
    return found


def _covers(
    specs: Sequence[LinkSpec],
    reader: SpecReader,
    modules: Collection[str],
    listing: build_steps.StepListing,
) -> bool:
    """Whether these seem to be all of the build's links. A script may hide one from make -n."""
    known = set(modules_in(reader.archives)).union(*(spec.modules for spec in specs))
    return not listing.from_make or len(known) > len(modules) / 2


def _some_image(top: Path, corpus: Path) -> list[str]:
    """The name of a program or shared library in the build, as a sign that it has a link."""
    for folder, inner, files in os.walk(top):
        # CMake and Meson keep the programs that test the compiler.
        inner[:] = sorted(set(inner) - {".git", ".venv", "CMakeFiles", "meson-private"})
        for path in (Path(folder, name) for name in sorted(files)):
            if not path.is_symlink() and corpus not in path.parents and is_image(path):
                return [str(path.relative_to(top))]
    return []


def _measures(specs: Sequence[LinkSpec], modules: Collection[str]) -> list[str]:
    sentences = []
    if specs:
        names = (spec.target + " (with LTO)" * spec.uses_lto for spec in specs)
        sentences.append(f"Measuring your own link of {listed(names)}.")
    if rest := set(modules).difference(*(spec.modules for spec in specs)):
        sentences.append(
            f"Measuring {_count(rest)}{' outside that' if specs else ''} by the standard link, "
            "which keeps every function and folds identical ones."
        )
    return sentences


def _count(modules: Collection[str]) -> str:
    return f"{len(modules):,} module{'' if len(modules) == 1 else 's'}"
