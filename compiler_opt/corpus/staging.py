"""Writes a corpus so that a failed or interrupted run leaves the previous one whole."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from compiler_opt import atomic
from compiler_opt.corpus import description, link_plan
from compiler_opt.corpus.outcome import Result, summarize
from compiler_opt.errors import UserError

STAGING_FOLDER = ".incoming"


class Staging:
    """The files of new modules, set aside inside the corpus folder until all are there."""

    def __init__(self, corpus: Path) -> None:
        self.corpus = corpus
        self.folder = corpus / STAGING_FOLDER
        self._files: list[str] = []

    def add(self, file_name: str, content: bytes) -> None:
        _with_parent(self.folder / file_name).write_bytes(content)
        self._files.append(file_name)

    def publish(self, contents: description.Description) -> None:
        # All that needs disk space comes before the first change to the previous corpus.
        contents.write(self.folder)
        for folder in {Path(file_name).parent for file_name in self._files}:
            (self.corpus / folder).mkdir(parents=True, exist_ok=True)
        for stale in (description.FILE_NAME, link_plan.FILE_NAME):
            (self.corpus / stale).unlink(missing_ok=True)
        for file_name in [*self._files, description.FILE_NAME]:
            (self.folder / file_name).replace(self.corpus / file_name)


@contextlib.contextmanager
def staged(corpus: Path) -> Iterator[Staging]:
    if corpus.exists() and not corpus.is_dir():
        raise UserError(f"{corpus} is a file. The corpus needs a folder.")
    staging = Staging(corpus)
    with atomic.exclusive(corpus), atomic.temporary(staging.folder):
        yield staging


def modules_of(results: Sequence[Result], origin: Path) -> list[str]:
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
