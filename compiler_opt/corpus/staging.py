"""Writes a corpus so that a failed or interrupted run leaves the previous one whole."""

import contextlib
import filecmp
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from compiler_opt import ownership
from compiler_opt.corpus import description
from compiler_opt.corpus.outcome import ExtractResult, summarize
from compiler_opt.errors import UserError
from compiler_opt.link import link_plan
from compiler_opt.link.bitcode_inputs import is_bitcode
from compiler_opt.process import atomic

STAGING_FOLDER = ".incoming"
# This file marks a staging folder as ours, so that one left by a power cut may be removed.
_MARK = ".compiler-opt"


class Staging:
    """The files of new modules, set aside inside the corpus folder until all are there."""

    def __init__(self, corpus: Path) -> None:
        self.corpus = corpus
        self.folder = corpus / STAGING_FOLDER
        self._files: list[str] = []

    def add(self, module: str, files: Mapping[str, bytes]) -> None:
        """`files` has the content of each of the module's files, by suffix."""
        for suffix, content in files.items():
            _with_parent(self.folder / (module + suffix)).write_bytes(content)
            self._files.append(module + suffix)

    def publish(self, contents: description.Description) -> None:
        self._check_replaceable()
        # Everything that can fail on a full disk is done before the previous corpus changes.
        contents.write(self.folder)
        for folder in {Path(file_name).parent for file_name in self._files}:
            (self.corpus / folder).mkdir(parents=True, exist_ok=True)
        for stale in (description.FILE_NAME, link_plan.FILE_NAME):
            (self.corpus / stale).unlink(missing_ok=True)
        for file_name in [*self._files, description.FILE_NAME]:
            (self.folder / file_name).replace(self.corpus / file_name)

    def _check_replaceable(self) -> None:
        """A module's file may replace only what an earlier run wrote."""
        was_corpus = (self.corpus / description.FILE_NAME).exists()
        named: set[str] = set()
        with contextlib.suppress(UserError):
            named.update(description.Description.read(self.corpus).modules)
        for file_name in self._files:
            old, new = self.corpus / file_name, self.folder / file_name
            module = re.sub(r"(\.lto|\.thinlto)?\.(bc|cmd|source)$", "", file_name)
            if not os.path.lexists(old) or (module in named and not old.is_dir()):
                continue
            if old.suffix == ".cmd":
                ours = _is_command(old)
            elif old.suffix == ".source":
                ours = _is_command(old.with_suffix(".cmd"))
            else:
                in_corpus = was_corpus or _is_command(self.corpus / f"{module}.cmd")
                ours = in_corpus and old.is_file() and is_bitcode(str(old))
            if not ours and not filecmp.cmp(old, new, shallow=False):
                raise _refusal(old)


def _is_command(path: Path) -> bool:
    return path.is_file() and b"\0" in path.read_bytes()


@contextlib.contextmanager
def staged(corpus: Path) -> Iterator[Staging]:
    if corpus.exists() and not corpus.is_dir():
        raise UserError(f"{corpus} is a file. The corpus needs a folder.")
    staging = Staging(corpus)
    with atomic.exclusive(corpus):
        check_ours(corpus / link_plan.FILE_NAME, link_plan.KEYS)
        check_ours(corpus / description.FILE_NAME, description.KEYS)
        if os.path.lexists(staging.folder) and not (staging.folder / _MARK).exists():
            try:
                staging.folder.rmdir()
            except OSError:
                raise _refusal(staging.folder) from None
        with atomic.temporary(staging.folder):
            _with_parent(staging.folder / _MARK).touch()
            yield staging


def check_ours(path: Path, keys: Sequence[str]) -> None:
    """Raises `UserError` unless `path` is absent, or a JSON object with all of `keys`."""
    if os.path.lexists(path) and not (path.is_file() and ownership.json_with(*keys)(path)):
        raise _refusal(path)


def _refusal(path: Path) -> UserError:
    return UserError(
        f"{path} would be replaced, but it is not a corpus file, or is damaged. Nothing was "
        "changed.\n  Move or delete it, or choose another --output_dir."
    )


def modules_of(results: Sequence[ExtractResult], origin: Path) -> list[str]:
    """The names of the modules among `results`. Having none is an error that says why."""
    if modules := [result.module for result in results if result.module]:
        return modules
    headline = f"none of the {len(results)} entries in {origin} gave a module"
    if len(results) == 1:
        headline = f"the only entry in {origin} gave no module"
    raise UserError(f"{headline}\n{summarize(results)}")


def _with_parent(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path
