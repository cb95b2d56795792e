"""Lays out the inputs of a build's own links in a scratch folder, and runs the links."""

import dataclasses
import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from compiler_opt.clang import response_file
from compiler_opt.errors import UserError
from compiler_opt.link.archives import Archiver
from compiler_opt.link.bitcode_inputs import MAGIC
from compiler_opt.link.link_tree import LinkTree, relative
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
)
from compiler_opt.process.cancellation import CancellationManager


class LinkDirectory:
    """Runs links on one set of objects in `folder`. An input that they share is made only once.

    The linker sees each file under its `path`, because linker scripts place sections by it.
    """

    def __init__(
        self,
        manager: CancellationManager,
        clang: Path,
        objects: Mapping[str, bytes],
        folder: Path,
    ) -> None:
        self._manager = manager
        self._archiver = Archiver(manager, clang)
        self._objects = objects
        self._folder = folder
        self._made: dict[Argument, Path] = {}
        self._places = 0

    def link(self, spec: LinkSpec) -> Path:
        """Runs the link and returns its image. Its `libraries` must have been linked here first."""
        if absent := [module for module in spec.modules if module not in self._objects]:
            raise UserError(
                f"cannot link {spec.name}: its module {absent[0]} did not compile.\n"
                "  Fix that, or delete links.json in the corpus to measure by the standard link."
            )
        output = self._place(spec.target)
        directory, words = self._lay_out(spec)
        if spec.uses_lto and "wasm" not in spec.linker and not self._has_bitcode(spec):
            # Firmware that fits its memory only with LTO must still give an image without LTO.
            words.append("--noinhibit-exec")
        arguments = response_file.write(self._place("arguments"), [*words, "-o", str(output)])
        self._manager.run([*spec.launcher, spec.linker, arguments], cwd=directory)
        self._made[Library(spec.target)] = output
        return output

    def _has_bitcode(self, spec: LinkSpec) -> bool:
        return any(self._objects[module].startswith(MAGIC) for module in spec.modules)

    def _lay_out(self, spec: LinkSpec) -> tuple[Path, list[str]]:
        """The folder to run the linker in, and its arguments. Files have the real link's paths."""
        tree = LinkTree(self._place("root"), spec.directory)

        def word(item: Argument) -> str:
            if isinstance(item, str | Library) or not item.path:
                return self._word(item, spec.launcher)
            self._add(tree, item, item.path, spec.launcher)
            return item.path

        words = list(map(word, spec.arguments))
        for item in spec.indirect:
            word(item)
        tree.fill()
        return tree.directory, words

    def words(self, items: Iterable[Argument]) -> list[str]:
        """The items as arguments with absolute paths, which differ from the real link's paths."""
        return [self._word(item, ()) for item in items]

    def _add(self, tree: LinkTree, item: File, path: str, launcher: tuple[str, ...]) -> None:
        if not (isinstance(item, Archive) and item.thin):
            tree.add(path, Path(self._word(item, launcher)))
        elif not (archive := tree.place(path)).exists():
            # The linker knows the members of a thin archive by their paths.
            members = []
            for member in item.members:
                if isinstance(member, str):
                    members.append(relative(tree.real_directory, member))
                    tree.add(members[-1], Path(member))
                elif member.path:
                    members.append(os.path.join(os.path.dirname(path), member.path))  # noqa: PTH118, PTH120 (keeps `..`)
                    self._add(tree, member, members[-1], launcher)
                else:
                    members.append(self._word(member, launcher))
            self._archiver.pack(archive, members, thin_from=tree.directory)

    def _word(self, item: Argument, launcher: tuple[str, ...]) -> str:
        if isinstance(item, str):
            return item
        if isinstance(item, Partial):
            item = Partial(dataclasses.replace(item.link, launcher=launcher))
        if item not in self._made:
            assert not isinstance(item, Library), f"{item.target} must be linked first"
            self._made[item] = self._make(item, launcher)
        return str(self._made[item])

    def _make(self, item: File, launcher: tuple[str, ...]) -> Path:
        if isinstance(item, Object):
            path = self._folder / "objects" / item.module
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(self._objects[item.module])
        elif isinstance(item, Stored):
            path = self._place(item.file_name)
            path.write_bytes(item.content)
        elif isinstance(item, Partial):
            path = self.link(item.link)
        else:
            path = self._place(item.name)
            self._archiver.pack(path, [self._member(each, launcher) for each in item.members])
        return path

    def _member(self, member: Member, launcher: tuple[str, ...]) -> str:
        """A file with the name that the member has in its archive."""
        file = Path(self._word(member, launcher))
        if isinstance(member, str) or Path(member.path).name in ("", file.name):
            return str(file)
        renamed = self._place(member.path)
        renamed.symlink_to(file)
        return str(renamed)

    def _place(self, name: str) -> Path:
        self._places += 1
        folder = self._folder / str(self._places)
        folder.mkdir()
        return folder / Path(name).name
