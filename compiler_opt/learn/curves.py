"""Scalars for TensorBoard."""

from collections.abc import Mapping
from pathlib import Path

from compiler_opt.errors import UserError
from compiler_opt.learn.backend import tf


class Curves:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._writer = tf.summary.create_file_writer(str(folder))

    def __enter__(self) -> "Curves":
        return self

    def __exit__(self, error: type | None, *_: object) -> None:
        if not error:
            self._writer.close()

    def add(self, step: int, scalars: Mapping[str, float]) -> None:
        try:
            with self._writer.as_default(step):
                for tag, value in scalars.items():
                    tf.summary.scalar(tag, value)
            self._writer.flush()
        except tf.errors.OpError as error:
            raise UserError(f"cannot write the curves in {self._folder}: {error.message}") from None
