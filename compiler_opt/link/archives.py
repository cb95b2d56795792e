"""Reads and writes static libraries, through llvm-ar."""

import collections
import os
from collections.abc import Iterable
from pathlib import Path

from compiler_opt.clang import response_file, tools
from compiler_opt.link.formats import is_archive, is_thin_archive
from compiler_opt.link.spec import Stored
from compiler_opt.process.cancellation import CancellationManager


class Archiver:
    def __init__(self, manager: CancellationManager, beside: Path) -> None:
        """`beside` is a tool of the LLVM installation whose llvm-ar to use."""
        self._manager = manager
        self._beside = beside

    def names(self, archive: Path) -> list[str]:
        """The members' names. Empty if it is no archive, such as a linker script named libm.a."""
        if not is_archive(archive):
            return []
        # From its own folder, llvm-ar lists a thin archive's members as they are stored.
        return os.fsdecode(self._run("t", f"./{archive.name}", cwd=archive.parent)).splitlines()

    def members(self, archive: Path) -> list[Stored | Path]:
        """Each member's content, or for a thin archive its path."""
        names = self.names(archive)
        if is_thin_archive(archive):
            return [archive.parent / name for name in names]
        members: list[Stored | Path] = []
        counts = collections.Counter(names)
        seen: collections.Counter[str] = collections.Counter()
        with self._manager.scratch_folder() as folder:
            self._run("x", archive, cwd=folder)
            for name in names:
                seen[name] += 1
                if counts[name] > 1:
                    self._run("xN", str(seen[name]), archive, name, cwd=folder)
                members.append(Stored(name, (folder / Path(name).name).read_bytes()))
        return members

    def pack(self, archive: Path, files: Iterable[str], thin_from: Path | None = None) -> None:
        """With `thin_from`, the archive is thin, and `files` are relative to that folder."""
        with self._manager.scratch_folder() as folder:
            members = response_file.write(folder / "members", files)
            self._run("qcsT" if thin_from else "qcs", archive, members, cwd=thin_from)

    def _run(self, *arguments: str | Path, cwd: Path | None = None) -> bytes:
        return self._manager.run([tools.find("llvm-ar", beside=self._beside), *arguments], cwd=cwd)


def numbered(path: Path, seen: collections.Counter[Path]) -> Path:
    """`a/x.o` the first time, then `a/2/x.o`. Linker scripts match file names, so those stay."""
    seen[path] += 1
    return path if seen[path] == 1 else path.parent / str(seen[path]) / path.name
