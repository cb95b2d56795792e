"""Makes recipes of a build's commands, by finding the modules among each link's inputs."""

import collections
import dataclasses
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from compiler_opt.clang.driver_command import DriverCommand
from compiler_opt.clang.toolchain import Toolchain
from compiler_opt.corpus.build import BuildObject
from compiler_opt.link import linker_command
from compiler_opt.link.archives import Archiver
from compiler_opt.link.bitcode_inputs import inputs, library_files, option_name
from compiler_opt.link.linker_command import LinkerCommand
from compiler_opt.link.recipe import Archive, Argument, Library, Member, Object, Recipe, Stored
from compiler_opt.process.cancellation import CancellationManager

_ARCHIVER = re.compile(r"(.+-)?ar(-\d+)?")
_ADDS_MEMBERS = re.compile(r"-?[csuvDPSTU]*[qr][csuvDPSTU]*")


def real_path(directory: str | Path, path: str | Path) -> Path:
    return Path(os.path.realpath(Path(directory, path)))


def source_of(item: BuildObject) -> Path:
    return real_path(item.directory, item.subject)


class Reader:
    """Knows which files of a build are modules, archives of modules and shared libraries."""

    def __init__(
        self,
        manager: CancellationManager,
        toolchain: Toolchain,
        top: Path,
        modules: Mapping[str, BuildObject],
    ) -> None:
        self._archiver = Archiver(manager, toolchain.clang)
        self._top = top
        self._modules = modules
        self._compilers = {item.command.compiler for item in modules.values() if item.command}
        # A command that goes from sources to a program names its modules by their sources.
        self._by_path = {source_of(item): name for name, item in modules.items()}
        self._by_file_name: dict[str, list[str]] = collections.defaultdict(list)
        for name, item in modules.items():
            if not item.overwritten:
                self._by_path[real_path(item.directory, item.path)] = name
                self._by_file_name[item.path.name].append(name)
        self._archives: dict[Path, Archive] = {}
        self._libraries: dict[Path, str] = {}

    @property
    def archives(self) -> list[Archive]:
        return [archive for archive in self._archives.values() if archive.modules]

    def note_archive(self, command: DriverCommand) -> None:
        """Learns an archive's members if `command` packs one, so that it need not be built."""
        words = [word for word in command.arguments if not word.startswith("--")]
        packs = _ARCHIVER.fullmatch(Path(command.compiler).name) and len(words) > 2
        if packs and _ADDS_MEMBERS.fullmatch(words[0]):
            path, *files = (real_path(command.directory, word) for word in words[1:])
            earlier = self._archives[path].members if path in self._archives else ()
            members = dict.fromkeys([*earlier, *map(self._member, files)])
            self._archives[path] = Archive(self.name_of(path), tuple(members))

    def is_link(self, command: DriverCommand) -> bool:
        program = command.compiler
        if "-r" in command.arguments or "--relocatable" in command.arguments:
            return False
        if linker_command.is_linker(program):
            return True
        return command.links and (program in self._compilers or linker_command.is_driver(program))

    def name_of(self, path: Path) -> str:
        return str(path.relative_to(self._top) if path.is_relative_to(self._top) else path)

    def recipes(self, links: Iterable[tuple[Path, LinkerCommand]]) -> list[Recipe]:
        """A recipe for each pair of a directory and a link. Raises `ProcessFailed`."""
        outputs = {real_path(folder, link.output): (folder, link) for folder, link in links}
        for path, (_, link) in outputs.items():
            options = set(map(option_name, link.arguments))
            # Without a soname, its users would record the scratch path and change in size.
            named = options & {"soname", "h"} or not path.exists()
            if options & {"shared", "Bshareable"} and named:
                self._libraries[path] = self.name_of(path)
        return [self._recipe(path, *step) for path, step in outputs.items()]

    def _recipe(self, output: Path, directory: Path, link: LinkerCommand) -> Recipe:
        folders = [directory / word[2:] for word in link.arguments if word.startswith("-L")]
        arguments: list[Argument] = []
        files: list[str] = []
        for word, is_input, static in inputs(link.arguments):
            path = None
            if is_input and word.startswith("-l"):
                path = self._search(word[2:], folders, static)
            elif is_input:
                path = real_path(directory, re.sub(r"^(-[\w-]+=|-T)", "", word))
            named_inside = word.startswith("-") and not word.startswith("-l")
            ours = self._input(path) if path and not named_inside else None
            arguments.append(ours or word)
            if isinstance(ours, Archive):
                files += [member for member in ours.members if isinstance(member, str)]
            elif path and not ours and os.path.isfile(path):  # noqa: PTH113 (a long word is no error)
                files.append(str(path))
        # Debug information has no size, and copying it takes most of a link's time.
        arguments.append("--strip-debug")
        if Path(link.linker).name.startswith(("ld.lld", "wasm-ld")):
            arguments.append("--threads=1")
        if Path(link.linker).name.startswith("wasm-ld"):
            arguments.append("--no-demangle")
        recipe = Recipe(
            self.name_of(output),
            link.linker,
            str(directory),
            tuple(arguments),
            tuple(dict.fromkeys(files)),
        )
        commands = (self._modules[name].command for name in recipe.modules)
        return dataclasses.replace(recipe, without_lto=any(c and c.lto for c in commands))

    def _search(self, library: str, folders: Sequence[Path], static: bool) -> Path | None:
        """The file that `-l` finds, or will find once the build has run."""
        for folder in folders:
            for name in library_files(library, static):
                path = real_path(folder, name)
                if path in self._archives or path in self._libraries or path.exists():
                    return path
        return None

    def _input(self, path: Path) -> Object | Archive | Library | None:
        if path in self._by_path:
            return Object(self._by_path[path])
        if path in self._libraries:
            return Library(self._libraries[path])
        if path not in self._archives and path.suffix == ".a" and path.is_file():
            self._archives[path] = Archive(self.name_of(path), self._unpack(path))
        archive = self._archives.get(path)
        return archive if archive and archive.modules else None

    def _member(self, path: Path) -> Member:
        return Object(self._by_path[path]) if path in self._by_path else str(path)

    def _unpack(self, archive: Path) -> tuple[Member, ...]:
        """The members of an archive that no known command packs, if a module may be one."""
        if not any(Path(name).name in self._by_file_name for name in self._archiver.names(archive)):
            return ()
        return tuple(
            self._identify(each) if isinstance(each, Stored) else self._member(each.resolve())
            for each in self._archiver.members(archive)
        )

    def _identify(self, member: Stored) -> Member:
        """By content, because another library may well have a member of the same name."""
        for module in self._by_file_name.get(member.file_name, ()):
            path = self._modules[module].path
            if path.is_file() and path.read_bytes() == member.content:
                return Object(module)
        return member
