"""Scalars for TensorBoard."""

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path

from compiler_opt.errors import UserError, as_os_error, explain
from compiler_opt.export.tf_import import tf


class Curves:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        with self._writing():
            self._writer = tf.summary.create_file_writer(str(folder))

    def __enter__(self) -> "Curves":
        return self

    def __exit__(self, error: type | None, *_: object) -> None:
        if not error:
            with self._writing():
                self._writer.close()

    def add(self, step: int, scalars: Mapping[str, float]) -> None:
        with self._writing():
            with self._writer.as_default(step):
                for tag, value in scalars.items():
                    tf.summary.scalar(tag, value)
            self._writer.flush()

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except tf.errors.OpError as error:
            cause = explain(as_os_error(error.message))
            raise UserError(f"cannot write the curves in {self._folder}: {cause}") from None
