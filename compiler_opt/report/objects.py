"""`objects/`: the compiled modules of both sides, kept on disk rather than in memory."""

import contextlib
import json
from collections.abc import Iterator, Mapping
from pathlib import Path

from compiler_opt.corpus.corpus import Module
from compiler_opt.errors import UserError
from compiler_opt.process import atomic

# Lists what was written, so that the next run can tell that the folder holds nothing else.
_MANIFEST = ".written-by-evaluate"


class Objects(Mapping[str, bytes]):
    """Objects by module name, in the order added. Each is read when it is asked for."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.paths: dict[str, Path] = {}

    def add(self, module: Module, content: bytes) -> None:
        path = self.paths[module.name] = self._folder / module.object_name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)

    def __getitem__(self, module: str) -> bytes:
        return self.paths[module].read_bytes()

    def __contains__(self, module: object) -> bool:
        return module in self.paths

    def __iter__(self) -> Iterator[str]:
        return iter(self.paths)

    def __len__(self) -> int:
        return len(self.paths)


@contextlib.contextmanager
def replacing(folder: Path) -> Iterator[Path]:
    """As `atomic.new_directory`, but refuses to replace files that it did not write."""
    check_replaceable(folder)
    with atomic.new_directory(folder) as fresh:
        yield fresh
        (fresh / _MANIFEST).write_text(json.dumps(sorted(_files(fresh))))
        check_replaceable(folder)


def check_replaceable(folder: Path) -> None:
    remedy = "Move it away, or choose another --output_dir."
    if folder.exists() and not folder.is_dir():
        raise UserError(f"{folder} is a file, where evaluate needs a folder. {remedy}")
    try:
        ours = set(json.loads((folder / _MANIFEST).read_bytes()))
    except (FileNotFoundError, ValueError, TypeError):
        ours = set()
    if foreign := _files(folder) - ours:
        raise UserError(
            f"{folder} would be replaced, but it holds {min(foreign)}, which evaluate did not "
            f"write.\n  {remedy}"
        )


def _files(folder: Path) -> set[str]:
    files = (path for path in folder.rglob("*") if path.is_symlink() or not path.is_dir())
    return {str(path.relative_to(folder)) for path in files} - {_MANIFEST}
