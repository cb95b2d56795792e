"""Turns a build's link commands into `LinkSpec`s, by finding the modules among their inputs."""

import collections
import dataclasses
import fnmatch
import os
import re
from collections.abc import Container, Iterable, Mapping, Sequence
from pathlib import Path

from compiler_opt.clang.build_object import BuildObject, real_path
from compiler_opt.clang.driver_command import DriverCommand, implied_object
from compiler_opt.clang.side_outputs import without_side_outputs
from compiler_opt.clang.toolchain import Toolchain
from compiler_opt.link import archives, linker_command
from compiler_opt.link.bitcode_inputs import inputs, library_files, option_name
from compiler_opt.link.discovery import linker_script
from compiler_opt.link.formats import is_archive, is_thin_archive
from compiler_opt.link.link_tree import relative
from compiler_opt.link.linker_command import LinkerCommand
from compiler_opt.link.spec import (
    Archive,
    Argument,
    File,
    Library,
    LinkSpec,
    Member,
    Object,
    Partial,
    Stored,
    modules_in,
)
from compiler_opt.process.cancellation import CancellationManager

_ARCHIVER = re.compile(r"(.+-)?ar(-\d+)?")
_ADDS_MEMBERS = re.compile(r"-?[csuvDPSTU]*[qr][csuvDPSTU]*")
_JOINED_OPTION = re.compile(r"-[\w-]+=|-T|")
_SCRIPT_OPTIONS = frozenset({"T", "script", "dT", "default-script"})


class SpecReader:
    """Knows which files of a build are modules, archives of modules and shared libraries."""

    def __init__(
        self,
        manager: CancellationManager,
        toolchain: Toolchain,
        top: Path,
        modules: Mapping[str, BuildObject],
    ) -> None:
        self._archiver = archives.Archiver(manager, toolchain.clang)
        self._manager = manager
        self._top = top
        self._modules = modules
        self._compilers = {item.command.compiler for item in modules.values() if item.command}
        self._by_path: dict[Path, str] = {}
        # A command that goes from sources to a program names its modules by their sources.
        self._by_source: dict[Path, list[str]] = collections.defaultdict(list)
        self._by_file_name: dict[str, list[str]] = collections.defaultdict(list)
        for name, item in modules.items():
            self._by_source[item.real_source].append(name)
            if not item.overwritten:
                self._by_path[real_path(item.directory, item.path)] = name
                self._by_file_name[item.path.name].append(name)
        self._archives: dict[Path, Archive] = {}
        self._to_unpack: set[Path] = set()
        self._libraries: dict[Path, str] = {}
        self._partial_links: dict[Path, LinkerCommand] = {}
        self._partials: dict[Path, Partial] = {}
        self._assembled: dict[tuple[Path, Path], Stored] = {}

    @property
    def archives(self) -> list[Archive]:
        return [archive for archive in self._archives.values() if archive.modules]

    def note_archive(self, command: DriverCommand, may_be_part: bool = False) -> None:
        """Learns an archive's members if `command` packs one, so that it need not be built.

        With `may_be_part`, as for make's `ar r $@ $?`, the built archive may have more members.
        """
        words = [word for word in command.arguments if not word.startswith("--")]
        if not _ARCHIVER.fullmatch(Path(command.compiler).name) or len(words) < 3:
            return
        while words[0].startswith("-") and words[1].startswith("-") and len(words) > 3:
            words[:2] = [words[0] + words[1][1:]]
        if not _ADDS_MEMBERS.fullmatch(words[0]):
            return
        thin = "T" in words[0] or "--thin" in command.arguments
        path = real_path(command.directory, words[1])
        members = list(self._archives[path].members if path in self._archives else ())
        for word in words[2:]:
            file = Path(command.directory, word)
            members.append(self._member(file, os.path.relpath(file, path.parent)))
        self._archives[path] = Archive(self.name_of(path), tuple(dict.fromkeys(members)), thin)
        # A thin archive takes in the members of those that it is given.
        files = (Path(command.directory, word) for word in words[2:])
        if may_be_part or (thin and any(map(is_archive, files))):
            self._to_unpack.add(path)

    def resolve(self, command: DriverCommand) -> LinkerCommand:
        """The linker's own command. Raises `ProcessFailed`."""
        link = linker_command.resolve(self._manager, command)
        for source, language in command.sources.items():
            # Assembly that the link command itself compiles leaves no object on disk.
            path = real_path(command.directory, source)
            if language.startswith("assembler") and path.is_file():
                with self._manager.scratch_folder() as folder:
                    file = folder / implied_object(source)
                    flags = [*without_side_outputs(command.flags), "-w", "-c", "-x", language]
                    words = [command.compiler, *flags, source, "-o", str(file)]
                    self._manager.run(words, cwd=command.directory, env=command.environment)
                    self._assembled[path, link.real_output] = Stored(file.name, file.read_bytes())
        return link

    def is_link(self, command: DriverCommand) -> bool:
        is_ours = command.compiler in self._compilers
        return linker_command.is_link(command) or (is_ours and command.links)

    def name_of(self, path: Path) -> str:
        return str(path.relative_to(self._top) if path.is_relative_to(self._top) else path)

    def specs(self, links: Iterable[LinkerCommand]) -> list[LinkSpec]:
        """A spec for each link but the partial ones. Raises `ProcessFailed`."""
        outputs = {link.real_output: link for link in links}
        self._partial_links = {path: link for path, link in outputs.items() if link.is_partial}
        for path, link in outputs.items():
            options = set(map(option_name, link.arguments))
            # Without a soname, its users would record the scratch path and change in size.
            named = options & {"soname", "h"} or not path.exists()
            if options & {"shared", "Bshareable"} and named:
                self._libraries[path] = self.name_of(path)
        # Archives were noted before the partial links that they hold.
        for path, archive in list(self._archives.items()):
            members = (
                self._member(Path(each), os.path.relpath(each, path.parent))
                if isinstance(each, str) and Path(each) in self._partial_links
                else each
                for each in archive.members
            )
            self._archives[path] = dataclasses.replace(archive, members=tuple(members))
        return [self._spec(link) for link in outputs.values() if not link.is_partial]

    def _spec(self, link: LinkerCommand) -> LinkSpec:
        found = _LinkArguments(self, link)
        # Debug information does not count as size, and copying it takes most of a link's time.
        spec = LinkSpec(
            self.name_of(link.real_output),
            link.linker,
            str(found.directory),
            (*found.arguments, "--strip-debug"),
            tuple(dict.fromkeys(found.files)),
            indirect=tuple(found.indirect),
        )
        lto = any(self._modules[name].uses_lto for name in spec.modules)
        linker = Path(link.linker).name
        # Many links run at once, so each gets one thread. Only an LTO link needs more.
        more = ["--threads=1"] * (linker.startswith(("ld.lld", "wasm-ld")) and not lto)
        more += ["--no-demangle"] * linker.startswith("wasm-ld")
        return dataclasses.replace(spec.with_options(*more), uses_lto=lto)

    def knows(self, path: Path) -> bool:
        """Whether the file exists, or will once the build has run."""
        known: list[Container[Path]] = [self._archives, self._libraries, self._by_path]
        known.append(self._partial_links)
        return any(path in each for each in known) or os.path.isfile(path)  # noqa: PTH113 (a long word is no error)

    def compiled(self, source: Path, output: Path) -> Object | Stored | None:
        """The object of a source that is compiled by the command that links `output`."""

        def made_here(name: str) -> bool:
            command = self._modules[name].command
            return bool(command and real_path(command.directory, command.output or "") == output)

        names = self._by_source.get(source)
        if not names:
            return self._assembled.get((source, output))
        return Object(max(reversed(names), key=made_here))

    def library(self, path: Path) -> Library | None:
        return Library(self._libraries[path]) if path in self._libraries else None

    def file(self, path: Path) -> Object | Partial | Archive | None:
        """What must be made again in place of the file at the real `path`, if anything."""
        if path in self._by_path:
            return Object(self._by_path[path])
        if path in self._partial_links:
            # It is removed first, so that a link that reads its own output does not recurse.
            self._partials[path] = Partial(self._spec(self._partial_links.pop(path)))
        if path in self._partials:
            return self._partials[path] if self._partials[path].link.modules else None
        if (path not in self._archives or path in self._to_unpack) and is_archive(path):
            self._to_unpack.discard(path)
            noted = self._archives.get(path)
            built = self._unpack(path, set(noted.modules if noted else ()))
            if not noted or set(built.modules) >= set(noted.modules):
                self._archives[path] = built
        archive = self._archives.get(path)
        return archive if archive and archive.modules else None

    def _member(self, file: Path, name: str) -> Member:
        path = real_path("/", file)
        if not is_archive(path) and isinstance(ours := self.file(path), Object | Partial):
            return dataclasses.replace(ours, path=name)
        return str(path)

    def _unpack(self, path: Path, likely: set[str]) -> Archive:
        """Reads a built archive. Its members are left out unless one has the name of a module."""
        names = self._archiver.names(path)
        partials = {each.name: each for each in (*self._partial_links, *self._partials)}
        members: list[Member] = []
        if thin := is_thin_archive(path):
            members += (self._member(path.parent / name, name) for name in names)
        elif any(Path(name).name in self._by_file_name or name in partials for name in names):
            for each in self._archiver.members(path):
                assert isinstance(each, Stored)
                partial = partials.get(each.file_name)
                if partial and partial.is_file() and partial.read_bytes() == each.content:
                    members.append(self._member(partial, each.file_name))
                else:
                    members.append(self._identify(each, likely))
        return Archive(self.name_of(path), tuple(members), thin)

    def _identify(self, member: Stored, likely: set[str]) -> Member:
        """The module that has the member's content, if any. Names repeat between libraries."""
        # libtool renames members whose names clash.
        names = self._by_file_name.get(re.sub(r"^lt\d+-", "", Path(member.file_name).name), [])
        for module in sorted(names, key=lambda name: name not in likely):
            path = self._modules[module].path
            # Make deletes an object that is only a step on the way to an archive.
            if path.read_bytes() == member.content if path.is_file() else module in likely:
                return Object(module, path=member.file_name)
        return member


class _LinkArguments:
    """The arguments of one link, with each file that must be made again in its place."""

    def __init__(self, reader: SpecReader, link: LinkerCommand) -> None:
        self._reader = reader
        self.directory = Path(link.directory).resolve()
        self._output = link.real_output
        self._folders = [word[2:] for word in link.arguments if word.startswith("-L")]
        self._opens_placed = "lld" not in Path(link.linker).name
        # By their names as the link spells them.
        self._scripts: dict[str, str] = {}
        self._replaced: set[str] = set()
        self.files: list[str] = []
        self.indirect: list[File] = []
        self.arguments: list[Argument] = []
        words = zip(("", *link.arguments), inputs(link.arguments), strict=False)
        for before, (word, is_input, static) in words:
            self.arguments.append(self._argument(word, before, static) if is_input else word)
        self._follow_absolute_paths()

    def _argument(self, word: str, before: str, static: bool) -> Argument:
        if word.startswith("-l"):
            name = self._search(library_files(word[2:], static), self._folders)
            return (self._take(name) if name else None) or word
        option, name = _option_and_value(word)
        if option_name(option or ("" if "=" in before else before)) in _SCRIPT_OPTIONS:
            name = self._search([name], ["", *self._folders]) or name
        elif option or option_name(before) in ("R", "just-symbols"):
            self._note(name)
            return word
        path = real_path(self.directory, name)
        return self._reader.compiled(path, self._output) or self._take(name) or word

    def _search(self, names: Sequence[str], folders: Sequence[str]) -> str | None:
        """The file that the linker finds, or will find once the build has run."""
        paths = (os.path.join(folder, name) for folder in folders for name in names)  # noqa: PTH118 (keeps the spelling)
        return next((p for p in paths if self._reader.knows(real_path(self.directory, p))), None)

    def _note(self, name: str) -> None:
        if os.path.isfile(path := real_path(self.directory, name)):  # noqa: PTH113 (a long word is no error)
            self.files.append(str(path))

    def _take(self, name: str) -> File | Library | None:
        path = real_path(self.directory, name)
        if library := self._reader.library(path):
            return library
        ours = self._reader.file(path)
        if ours is None:
            self._note(name)
            if name not in self._scripts and os.path.isfile(path):  # noqa: PTH113
                self._read_script(name, linker_script.read(path))
            return None
        self._replaced.add(name)
        if isinstance(ours, Archive):
            self.files += [member for member in ours.members if isinstance(member, str)]
        elif isinstance(ours, Partial):
            self.files += ours.link.files
        return dataclasses.replace(ours, path=relative(self.directory, name))

    def _read_script(self, script: str, text: str | None) -> None:
        if text is None:
            return
        self._scripts[script] = text
        self._folders += linker_script.search_folders(text)
        names = list(linker_script.inputs(text))
        names += linker_script.placed_objects(text) if self._opens_placed else []
        for word in names:
            if word.startswith("-l"):
                name = self._search(library_files(word[2:], static=False), self._folders)
            else:
                name = self._search([word], [os.path.dirname(script), "", *self._folders])  # noqa: PTH120
            if name and name not in self._replaced:
                ours = self._take(name)
                if ours and not isinstance(ours, Library):
                    self.indirect.append(ours)

    def _follow_absolute_paths(self) -> None:
        """Replaced files get relative paths, so absolute ones in scripts and -L must follow."""
        absolute = [name for name in self._replaced if name.startswith("/")]
        if not absolute:
            return

        def moved(name: str) -> str:
            """`name` may be a file, a folder or a pattern."""
            pattern = name.rstrip("/")
            named = (*absolute, *self._scripts)
            if any(fnmatch.fnmatchcase(p, pattern) or p.startswith(f"{pattern}/") for p in named):
                return relative(self.directory, name)
            return name

        needed = {n for n, t in self._scripts.items() if linker_script.with_paths(t, moved) != t}
        if not needed and not modules_in(self.indirect):
            return
        for name, text in self._scripts.items():
            content = os.fsencode(linker_script.with_paths(text, moved))
            path = relative(self.directory, name)
            if name in needed:
                self.indirect.append(Stored(Path(name).name, content, path=path))
        for position, word in enumerate(self.arguments):
            if isinstance(word, str):
                option, name = (
                    ("-L", word[2:]) if word.startswith("-L") else _option_and_value(word)
                )
                if name.startswith("/") and (option == "-L" or name in self._scripts):
                    self.arguments[position] = option + moved(name)


def _option_and_value(word: str) -> tuple[str, str]:
    """`--script=x` and `-Tx` in two. A plain word has no option."""
    match = _JOINED_OPTION.match(word)
    assert match
    return match[0], word[match.end() :]
