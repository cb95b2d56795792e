"""Learns how a build links its modules, so that the user's own link is the measure."""

import concurrent.futures
import contextlib
import dataclasses
import os
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from compiler_opt.clang.toolchain import Toolchain
from compiler_opt.corpus import build_steps, build_tools, link_choice
from compiler_opt.corpus.build import Build, BuildObject
from compiler_opt.corpus.corpus import Module, load
from compiler_opt.corpus.link_choice import listed
from compiler_opt.corpus.link_plan import Plan
from compiler_opt.corpus.outcome import Result
from compiler_opt.corpus.recipes import Reader, real_path, source_of
from compiler_opt.errors import UserError
from compiler_opt.link import image, link, sizes, steps, variants
from compiler_opt.link.build_copy import is_image
from compiler_opt.link.linker_command import LinkerCommand
from compiler_opt.link.recipe import Recipe, modules_in
from compiler_opt.link.workshop import Workshop
from compiler_opt.process.cancellation import CancellationManager, ProcessFailed

# A program is a library's small tool if it has this much less code of its own than the library,
# and the programs together leave out more than this part of the library.
_TOOL_SIZE = 0.1
_UNUSED_PART = 0.4
_MESSAGE_LINES = 4
_QUESTIONS = re.compile(r"(-[vV]|--version|--?print-\S+|-dump\w+)?")
_WAYS_TO_TELL = "Give make's arguments with --make_command, or the link with --link_command."


@dataclasses.dataclass(frozen=True)
class Given:
    """A link command as the user would type it in `directory`. Steps may be joined by `&&`."""

    command: str
    directory: Path


def learn(
    build: Build,
    results: Sequence[Result],
    corpus: Path,
    manager: CancellationManager,
    toolchain: Toolchain,
    given: Sequence[Given] = (),
    targets: Sequence[str] = (),
    num_workers: int = 1,
    make_command: str = "",
    launcher: tuple[str, ...] = (),
) -> list[str]:
    """Writes `links.json` in the corpus. Returns sentences on which measure is used, and why.

    `results` are those of extracting `build` into `corpus`. Each link is run once to check it.
    `make_command` is the one that made the build, where its arguments are not to be guessed.
    `launcher` applies the policy that the build may have been made with.
    """
    items = {r.module: item for item, r in zip(build.objects, results, strict=False) if r.module}
    top = build_steps.top_folder(build)
    reader = Reader(manager, toolchain, top, items)
    listing, learnt, problems = _learnt_links(reader, build, manager, make_command, bool(given))
    own = [step for each in given for step in _given_links(reader, each)]
    outputs = (real_path(folder, step.output) for folder, step in own if not step.is_partial)
    own_targets = list(map(reader.name_of, outputs))
    if len(set(own_targets)) < len(own_targets):
        raise UserError("two link commands have the same output. Give each its own with -o.")
    recipes = reader.recipes([*learnt, *own])
    for recipe in recipes:
        if recipe.target in own_targets and not recipe.modules:
            raise UserError(
                f"the link command for {recipe.name} uses no object that {build.origin} compiles."
                f"\n  Check that its paths start from {recipe.directory}, and build the project."
            )
    sources = {name: source_of(item) for name, item in items.items()}
    choice = link_choice.choose(
        recipes,
        reader.archives,
        sources,
        own_targets,
        targets,
        build_tools.not_installed(recipes, top),
        build_tools.find(recipes, listing.steps, items, top),
        complete=not given and not problems and _covers(recipes, reader, items, listing),
    )

    needed = {name for recipe in choice.chosen for name in recipe.modules}
    modules = [module for module in load(corpus, links=False).modules if module.name in needed]
    with concurrent.futures.ThreadPoolExecutor(num_workers) as pool:
        made = pool.map(lambda m: _object(m, items[m.name], manager, toolchain), modules)
        objects = {m.name: content for m, content in zip(modules, made, strict=True) if content}
    files = {name: item.path for name, item in items.items() if not item.overwritten}
    matched = {
        recipe.target: variants.for_lto(recipe, top, files, launcher, manager, toolchain)
        for recipe in choice.chosen
        if listing.from_make and recipe.without_lto and recipe.target not in own_targets
    }
    check = _Check(manager, toolchain, top, objects, listing.from_make)
    check.unmeasured += [target for target, recipe in matched.items() if not recipe]
    working = check.run([matched.get(r.target) or r for r in choice.chosen], own_targets)
    if not given and not targets:
        working = check.without_small_tools(working)
    unmeasured = check.unmeasured
    if not any(recipe.modules for recipe in recipes) and not reader.archives:
        unmeasured = unmeasured or _some_image(top, corpus)
    skipped = tuple(sorted(choice.skipped_modules))
    Plan(tuple(working), skipped, unmeasured=tuple(unmeasured)).write(corpus)

    notes = _measures(working, items.keys() - choice.skipped_modules)
    notes += ([] if given else [*listing.notes, *problems]) + check.notes
    if not any(recipe.modules for recipe in recipes) and not problems:
        if listing.from_make and not reader.archives:
            notes.append(f"Your own link is not known: make -n shows none. {_WAYS_TO_TELL}")
        else:
            notes.append("The build links no program or shared library.")
    if choice.skipped or choice.skipped_modules:
        why = "not asked for" if given or targets else "tests, examples, build tools or unused"
        parts = [recipe.target for recipe in choice.skipped]
        count = _count(choice.skipped_modules)
        notes.append(f"Left out as {why}: {listed(parts) + ', with ' if parts else ''}{count}.")
    return notes


def _some_image(top: Path, corpus: Path) -> list[str]:
    """The name of a program or shared library in the build, as a sign that it has a link."""
    for folder, inner, files in os.walk(top):
        # CMake and Meson keep the programs that test the compiler.
        inner[:] = sorted(set(inner) - {".git", ".venv", "CMakeFiles", "meson-private"})
        for path in (Path(folder, name) for name in sorted(files)):
            if not path.is_symlink() and corpus not in path.parents and is_image(path):
                return [str(path.relative_to(top))]
    return []


def _learnt_links(
    reader: Reader, build: Build, manager: CancellationManager, make_command: str, given: bool
) -> tuple[build_steps.Steps, list[tuple[Path, LinkerCommand]], list[str]]:
    """The build's steps, its links with their directories, and what could not be learnt."""
    try:
        listing = build_steps.read(build, manager, make_command, search_make=not given)
    except steps.Unreadable as error:
        return build_steps.Steps([]), [], [f"Your own link is not known: {error}. {_WAYS_TO_TELL}"]
    found, problems = [], []
    for command in (command for step in listing.steps for command in step.commands):
        reader.note_archive(command, may_be_part=listing.from_make)
        # Make also runs the compiler and the linker to ask them things.
        if reader.is_link(command) and not _QUESTIONS.fullmatch(" ".join(command.arguments)):
            try:
                found.append(reader.resolve(command))
            except ProcessFailed as error:
                problems.append(f"The link of {command.output} cannot be read: {_brief(error)}")
    if listing.from_make:
        # What was not built is no part of the recorded build.
        built = [step for step in found if real_path(step[0], step[1].output).exists()]
        if any(not step.is_partial for _, step in built):
            found = [step for step in found if step in built or step[1].is_partial]
    return listing, found, problems


def _covers(
    recipes: Sequence[Recipe], reader: Reader, modules: Collection[str], listing: build_steps.Steps
) -> bool:
    """Whether the links can be taken for all of the build's. A script may hide one from make -n."""
    known = set(modules_in(reader.archives)).union(*(recipe.modules for recipe in recipes))
    return not listing.from_make or len(known) > len(modules) / 2


def _given_links(reader: Reader, given: Given) -> list[tuple[Path, LinkerCommand]]:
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
        raise UserError(f"{subject} cannot be read. Correct it: {_brief(error)}") from None
    if not found:
        raise UserError(
            f"{subject} links nothing.\n"
            "  Give the compiler's or linker's own command, as `make -n` prints it."
        )
    return found


def _object(
    module: Module, item: BuildObject, manager: CancellationManager, toolchain: Toolchain
) -> bytes | None:
    """The build's native object if there is one, else a fresh one, if the module compiles."""
    if item.path.is_file() and not item.overwritten and not (item.command and item.command.lto):
        return item.path.read_bytes()
    try:
        return manager.run(
            [toolchain.clang, *module.arguments(), "-w", "-o", "-"], cwd=manager.scratch
        )
    except ProcessFailed:
        return None


class _Check:
    """Runs recipes once, and notes why any is not fit to be the measure."""

    def __init__(
        self,
        manager: CancellationManager,
        toolchain: Toolchain,
        top: Path,
        objects: Mapping[str, bytes],
        from_make: bool,
    ) -> None:
        self._from_make = from_make
        self._tools = manager, toolchain
        self._top = top
        self._objects = objects
        self._functions: set[int] = set()
        self.notes: list[str] = []
        # The targets whose links fail here, or were guessed and give another size.
        self.unmeasured: list[str] = []

    def run(self, recipes: Sequence[Recipe], given: Collection[str]) -> list[Recipe]:
        """The recipes that work. One among `given` that does not is an error."""
        working: dict[str, Recipe] = {}
        with self._tools[0].scratch_folder() as folder:
            workshop = Workshop(self._tools[0], self._tools[1].clang, self._objects, folder)
            for recipe in recipes:
                try:
                    if absent := [m for m in recipe.modules if m not in self._objects]:
                        raise ProcessFailed(f"its module {absent[0]} does not compile")
                    if absent := [name for name in recipe.libraries if name not in working]:
                        raise ProcessFailed(f"it needs {absent[0]}, which does not link")
                    guessed = self._from_make and recipe.target not in given
                    working[recipe.target] = self._verified(recipe, workshop, guessed)
                except ProcessFailed as error:
                    failure = f"link of {recipe.name} fails in {recipe.directory}"
                    if recipe.target in given:
                        advice = "Build the project, and check that the command works there."
                        raise UserError(f"the {failure}: {_brief(error)}\n  {advice}") from None
                    self.unmeasured.append(recipe.target)
                    self.notes.append(
                        f"The {failure}, so it is not the measure. If the project is not built "
                        f"yet, build it and try again. The cause: {_brief(error)}"
                    )
        return list(working.values())

    def _verified(self, recipe: Recipe, workshop: Workshop, guessed: bool) -> Recipe:
        """The recipe, or if it is `guessed` a variant that gives the built file's size."""
        file = self._top / recipe.target
        try:
            [built] = sizes.measure(*self._tools, [file])
        except ProcessFailed:
            built = None  # It is not built, or a later step made something else of it.
        if guessed and built:
            recipe = variants.with_linker_of(file, recipe, *self._tools)
        expected = None if recipe.without_lto else built
        for variant, change in variants.of(recipe, *self._tools) if guessed and expected else ():
            with contextlib.suppress(ProcessFailed):
                path = workshop.link(variant)
                if sizes.measure(*self._tools, [path]) == [expected]:
                    self._functions.update(image.read_layout(*self._tools, path))
                    if change:
                        self.notes.append(
                            f"{recipe.name} has the built file's size only with {change}, so "
                            "that is taken to have been among make's arguments."
                        )
                    return variant
        path = workshop.link(recipe)
        [size] = sizes.measure(*self._tools, [path])
        self._functions.update(image.read_layout(*self._tools, path))
        if expected and expected != size:
            self.unmeasured += [recipe.target] * guessed
            self.notes.append(
                f"{recipe.name} links to {size.total:,} bytes here, but the built file has "
                f"{expected.total:,}. It is out of date, or was made by other steps."
                + f" {_WAYS_TO_TELL}"
                * guessed
            )
        return recipe

    def without_small_tools(self, recipes: Sequence[Recipe]) -> list[Recipe]:
        """Where a library is the product, a tool that uses little of it is the wrong measure."""
        kept = list(recipes)
        for archive in dict.fromkeys(a for recipe in recipes for a in recipe.archives):
            users = [recipe for recipe in kept if archive in recipe.archives]
            limit = _TOOL_SIZE * self._bytes(archive.modules)
            if not users or any(
                _is_product(r) or self._bytes(r.own_modules) > limit for r in users
            ):
                continue
            members = {name: self._objects[name] for name in archive.modules}
            layout = link.link(*self._tools, members).layout
            used = {place for function, place in layout.items() if function in self._functions}
            total = sum(place.size for place in set(layout.values()))
            share = sum(place.size for place in used) / total if total else 1
            if share < 1 - _UNUSED_PART:
                kept = [recipe for recipe in kept if recipe not in users]
                self.notes.append(
                    f"Only {share:.0%} of {archive.name} goes into "
                    f"{listed(r.target for r in users)}, so the library is measured whole. "
                    "Name a program as the target to measure that instead."
                )
        return kept

    def _bytes(self, modules: Sequence[str]) -> int:
        return sum(len(self._objects[name]) for name in modules)


def _is_product(recipe: Recipe) -> bool:
    """Shared libraries, and firmware with its linker script, are never a library's mere tool."""
    words = (word for word in recipe.arguments if isinstance(word, str))
    return any(word.startswith(("-shared", "--shared", "-T", "--script")) for word in words)


def _measures(recipes: Sequence[Recipe], modules: Collection[str]) -> list[str]:
    sentences = []
    if recipes:
        names = (recipe.target + " (with LTO)" * recipe.without_lto for recipe in recipes)
        sentences.append(f"Measuring your own link of {listed(names)}.")
    if rest := set(modules).difference(*(recipe.modules for recipe in recipes)):
        sentences.append(
            f"Measuring {_count(rest)}{' outside that' if recipes else ''} by the standard link, "
            "which keeps every function and folds identical ones."
        )
    return sentences


def _count(modules: Collection[str]) -> str:
    return f"{len(modules):,} module{'' if len(modules) == 1 else 's'}"


def _brief(error: Exception) -> str:
    return "\n    ".join(str(error).splitlines()[:_MESSAGE_LINES])
