"""Reads and writes static libraries, through llvm-ar."""

import collections
import os
from collections.abc import Iterable
from pathlib import Path

from compiler_opt.clang import response_file, tools
from compiler_opt.link.bitcode_inputs import ARCHIVE_MAGIC, THIN_ARCHIVE_MAGIC
from compiler_opt.link.spec import Stored
from compiler_opt.process.cancellation import CancellationManager


class Archiver:
    def __init__(self, manager: CancellationManager, beside: Path) -> None:
        """`beside` is another tool of the LLVM to use."""
        self._manager = manager
        self._beside = beside

    def names(self, archive: Path) -> list[str]:
        """Empty for any other file, such as a linker script named libm.a."""
        if not is_archive(archive):
            return []
        # From its own folder, llvm-ar lists a thin archive's members as they are stored.
        return os.fsdecode(self._run("t", f"./{archive.name}", cwd=archive.parent)).splitlines()

    def members(self, archive: Path) -> list[Stored | Path]:
        """Those of a thin archive are files of their own."""
        names = self.names(archive)
        if is_thin(archive):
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


def is_archive(file: Path) -> bool:
    """By content, since Kbuild has archives named built-in.o."""
    return _magic(file) in (ARCHIVE_MAGIC, THIN_ARCHIVE_MAGIC)


def is_thin(archive: Path) -> bool:
    return _magic(archive) == THIN_ARCHIVE_MAGIC


def _magic(archive: Path) -> bytes:
    if not os.path.isfile(archive):  # noqa: PTH113 (a long name is no error)
        return b""
    with archive.open("rb") as stream:
        return stream.read(len(ARCHIVE_MAGIC))
