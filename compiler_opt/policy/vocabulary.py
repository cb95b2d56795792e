"""Quantiles of each feature, in ml-compiler-opt's format: `<feature>.buckets`, a number a line."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from compiler_opt.errors import UserError
from compiler_opt.process import atomic

Vocabulary = dict[str, np.ndarray]


def from_features(names: Sequence[str], features: np.ndarray, count: int = 1000) -> Vocabulary:
    points = np.linspace(0, 1, count)
    return {
        name: np.quantile(column.astype(float), points)
        for name, column in zip(names, features.T, strict=True)
    }


def write(folder: Path, vocabulary: Vocabulary) -> None:
    """Replaces no file until all are written, since a vocabulary that lacks some looks whole."""
    with contextlib.ExitStack() as stack:
        for name, boundaries in vocabulary.items():
            partial = stack.enter_context(atomic.new_file(folder / f"{name}.buckets"))
            partial.write_text("".join(f"{value}\n" for value in boundaries))


def read(folder: Path) -> Vocabulary:
    vocabulary = {}
    for path in sorted(folder.glob("*.buckets")):
        try:
            boundaries = np.array(path.read_text("utf-8-sig").split(), float)
        except ValueError as error:
            raise UserError(f"{path} must have one number a line: {error}") from None
        if not boundaries.size or not np.isfinite(boundaries).all():
            raise UserError(f"{path} is empty or not finite. Run generate_vocab again.")
        vocabulary[path.stem] = boundaries
    if not vocabulary:
        raise UserError(f"{folder} has no .buckets files. Make them with generate_vocab.")
    return vocabulary
