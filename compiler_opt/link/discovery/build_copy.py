"""A copy of a project in which make can run, and finds every object and image out of date.

Even `make -n` writes: it remakes makefiles, and runs `$(shell)` and lines that start with `+`.
"""

import contextlib
import os
import re
import shutil
import stat
from collections.abc import Iterable
from pathlib import Path

from compiler_opt.link.discovery.build_files import (
    MAKEFILES,
)
from compiler_opt.link.discovery.steps import Unreadable
from compiler_opt.link.formats import ARCHIVES, BITCODE, Format, is_image

_MAX_FILES = 500_000
_MAX_BYTES = 8_000_000_000
# A larger file is not a makefile. Unless it holds code, make needs only its name and time.
_MAX_TEXT_BYTES = 32_000_000
_PROJECT_FILES = (*MAKEFILES, "configure")
_NOT_COPIED = frozenset({".git", ".hg", ".svn"})
_CODE = (*Format.ELF.value, *Format.WASM.value, *ARCHIVES, *BITCODE)
# In 1973: before any source was written.
_LONG_AGO = 100_000_000


class BuildCopy:
    """Copies `/a/b` to `prefix/a/b`, and rewrites such paths in text files and symbolic links.

    Attributes:
        images: the real paths of the programs and shared libraries in the project.
    """

    def __init__(self, folders: Iterable[Path], prefix: Path) -> None:
        """`folders` are those that the build is known to use. Raises `Unreadable`."""
        self.prefix = prefix
        self.images: list[Path] = []
        self._built: list[tuple[int, bool, Path]] = []
        self._files = self._bytes = 0
        spelled = {_project_of(folder) for folder in set(folders) if folder.is_dir()}
        spelled |= {folder.resolve() for folder in spelled}
        spelled = {each for each in spelled if spelled.isdisjoint(each.parents)}
        choices = "|".join(re.escape(str(each)) for each in sorted(spelled, reverse=True))
        # At the start of a path, which may follow an option such as -I.
        start = r"(?:(?<![\w./)}%*-])|(?<=-[A-Za-z]))"
        self._paths = re.compile(os.fsencode(rf"{start}(?:{choices})(?![\w.+-])"))
        self._spellings = [os.fsencode(each) for each in spelled]
        real = {each.resolve() for each in spelled}
        roots = [each for each in real if real.isdisjoint(each.parents)]
        try:
            for root in roots:
                self._copy_folder(root)
            self._link_surroundings(roots)
        except OSError as error:
            raise Unreadable(f"cannot copy the project to run make -n in it: {error}") from None
        # Reverse the built files' ages. Each is then older than its inputs, so make rebuilds it.
        for rank, (_, _, path) in enumerate(sorted(self._built)):
            os.utime(path, (_LONG_AGO - rank, _LONG_AGO - rank))

    def path(self, real: Path) -> Path:
        return self.prefix / real.relative_to("/")

    def inside(self, text: str) -> str:
        return os.fsdecode(self._moved(os.fsencode(text)))

    def outside(self, text: str) -> str:
        return text.replace(str(self.prefix), "")

    def _moved(self, text: bytes) -> bytes:
        if not any(spelling in text for spelling in self._spellings):
            return text
        return self._paths.sub(lambda match: os.fsencode(self.prefix) + match[0], text)

    def _copy_folder(self, folder: Path) -> None:
        self.path(folder).mkdir(parents=True, exist_ok=True)
        for path in folder.iterdir():
            with contextlib.suppress(PermissionError, FileNotFoundError):
                status = path.lstat()
                if stat.S_ISLNK(status.st_mode):
                    self.path(path).symlink_to(self.inside(str(path.readlink())))
                elif stat.S_ISREG(status.st_mode):
                    self._copy_file(path, status)
                elif path.is_dir() and path.name not in _NOT_COPIED and path != self.prefix:
                    self._copy_folder(path)

    def _copy_file(self, path: Path, status: os.stat_result) -> None:
        copy = self.path(path)
        with path.open("rb") as file:
            content = file.read(18)
            is_code = content.startswith(_CODE)
            if not is_code and status.st_size <= _MAX_TEXT_BYTES:
                content += file.read()
        self._files += 1
        self._bytes += status.st_size if is_code else len(content)
        if self._files > _MAX_FILES or self._bytes > _MAX_BYTES:
            raise Unreadable(
                f"make -n runs in a copy of the project, and that has over {_MAX_FILES:,} files "
                f"or {_MAX_BYTES:,} bytes"
            )
        if is_code:
            shutil.copyfile(path, copy)
        else:
            copy.write_bytes(content if b"\0" in content else self._moved(content))
        copy.chmod(stat.S_IMODE(status.st_mode) & 0o777)
        os.utime(copy, ns=(status.st_atime_ns, status.st_mtime_ns))
        if linked := is_code and is_image(path):
            self.images.append(path)
        if is_code or path.suffix in (".lo", ".la"):
            self._built.append((status.st_mtime_ns, linked, copy))

    def _link_surroundings(self, roots: Iterable[Path]) -> None:
        """Links to the files around the project, so that `include ../rules.mk` still works."""
        for folder in {parent for root in roots for parent in root.parents}:
            with contextlib.suppress(PermissionError):
                for path in folder.iterdir():
                    if not os.path.lexists(self.path(path)):
                        is_link = path.is_symlink()
                        target = self.inside(str(path.readlink())) if is_link else str(path)
                        self.path(path).symlink_to(target)


def _project_of(folder: Path) -> Path:
    """The outermost folder around `folder` with a makefile, but never home or one like /tmp."""
    home = os.environ.get("HOME")
    projects = [
        each
        for each in folder.parents[:-1]
        if any(os.path.isfile(each / name) for name in _PROJECT_FILES)  # noqa: PTH113 (a closed folder is no error)
        and str(each) != home
        and not each.stat().st_mode & stat.S_ISVTX
    ]
    return [folder, *projects][-1]
