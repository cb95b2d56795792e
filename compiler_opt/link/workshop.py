"""Lays out the inputs of a build's own links in a scratch folder, and runs the links."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from compiler_opt.clang import response_file
from compiler_opt.errors import UserError
from compiler_opt.link.archives import Archiver
from compiler_opt.link.recipe import Archive, Argument, Library, Member, Object, Recipe, Stored
from compiler_opt.process.cancellation import CancellationManager


class Workshop:
    """Runs recipes on one set of objects in `folder`, and makes each of their inputs once.

    Files keep their names, because linker scripts place sections by them.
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
        self._made: dict[Argument | Member, Path] = {}
        self._places = 0

    def link(self, recipe: Recipe) -> Path:
        """The recipe's image. Those of its `libraries` must have been linked here before."""
        if absent := [module for module in recipe.modules if module not in self._objects]:
            raise UserError(
                f"cannot link {recipe.name}: its module {absent[0]} did not compile.\n"
                "  Fix that, or delete links.json in the corpus to measure by the standard link."
            )
        output = self._place(recipe.target)
        words = [*self.words(recipe.arguments), "-o", str(output)]
        arguments = response_file.write(self._place("arguments"), words)
        self._manager.run([recipe.linker, arguments], cwd=recipe.directory)
        self._made[Library(recipe.target)] = output
        return output

    def words(self, items: Iterable[Argument | Member]) -> list[str]:
        return list(map(self._word, items))

    def _word(self, item: Argument | Member) -> str:
        if isinstance(item, str):
            return item
        if item not in self._made:
            assert not isinstance(item, Library), f"{item.recipe} must be linked first"
            self._made[item] = self._make(item)
        return str(self._made[item])

    def _make(self, item: Object | Stored | Archive) -> Path:
        if isinstance(item, Object):
            path = self._folder / "objects" / item.module
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(self._objects[item.module])
        elif isinstance(item, Stored):
            path = self._place(item.file_name)
            path.write_bytes(item.content)
        else:
            path = self._place(item.name)
            self._archiver.pack(path, self.words(item.members))
        return path

    def _place(self, name: str) -> Path:
        self._places += 1
        folder = self._folder / str(self._places)
        folder.mkdir()
        return folder / Path(name).name
