"""A mirror of a build's folders, made of symbolic links, in which some files are replaced.

A linker that runs there opens fresh objects under the names that the real link uses.
"""

import contextlib
import os
from pathlib import Path

# No link reads these, and they are most of what lies beside the objects.
_UNREAD = (".c", ".cc", ".cpp", ".cxx", ".o.d", ".obj.d", ".o.cmd", ".dep", ".su", ".dwo")


def relative(directory: str | Path, path: str) -> str:
    """`path` as seen from `directory`. `/a/b` becomes `../../a/b`, so patterns still match it."""
    if not path.startswith("/"):
        return path
    return ("/".join([".."] * (len(Path(directory).parts) - 1)) or ".") + path


class LinkTree:
    """`root` stands for `/`. Call `fill` last, since it adds links into the user's folders."""

    def __init__(self, root: Path, directory: str) -> None:
        self._root = root
        self._folders = {root}
        root.mkdir()
        self.real_directory = os.path.realpath(directory)
        self.directory = self._folder(root, self.real_directory)

    def place(self, path: str) -> Path:
        """Where `path`, seen from `directory`, is in the tree. Makes the folders on the way."""
        folder, name = os.path.split(path)
        return self._folder(self.directory, folder) / name

    def add(self, path: str, file: Path) -> None:
        with contextlib.suppress(FileExistsError):  # A link may name a file twice.
            self.place(path).symlink_to(file)

    def fill(self) -> None:
        """Makes all other files readable where they were: scripts, assembly, libraries."""
        for folder in self._folders:
            real = Path("/", folder.relative_to(self._root))
            try:
                names = {entry.name for entry in real.iterdir()}
            except OSError:
                continue  # It is not built yet, or may be entered but not listed.
            for name in names.difference(entry.name for entry in folder.iterdir()):
                if not name.endswith(_UNREAD):
                    (folder / name).symlink_to(real / name)

    def _folder(self, folder: Path, path: str) -> Path:
        for part in path.split("/"):
            if part == "..":
                folder = folder if folder == self._root else folder.parent
            elif (folder := folder / part) not in self._folders:
                folder.mkdir()
                self._folders.add(folder)
        return folder
