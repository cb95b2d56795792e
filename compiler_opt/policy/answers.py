"""`answers.bin`: what the model says at a build's call sites, so that the launcher need not ask.

Loading TFLite takes longer than many compiles. The file is only a cache: the launcher ignores one
that is stale or damaged, and runs the model for any site that it lacks. Its layout is

    stamp    16 bytes: a digest of the version, the model, clang's feature names and the rest
    mask     8 bytes per feature: all ones if the model reads it
    entries  sorted 64-bit hashes of masked observations, each with its answer as the lowest bit
"""

from __future__ import annotations

import sys
from _bisect import bisect_left
from _blake2 import blake2b

from compiler_opt.policy import files

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from pathlib import Path

    import numpy as np

FILE_NAME = "answers.bin"
_FORMAT = f"version 1, {sys.byteorder}-endian".encode()
_STAMP_BYTES = 16


def write(
    folder: Path, names: Sequence[str], features: np.ndarray, answers: np.ndarray | None = None
) -> None:
    """Adds the cache to a folder that has its model. `features` has a row per call site.

    The model runs once per distinct row, unless `answers` holds what it said before exceptions.
    """
    import numpy as np

    from compiler_opt.policy import directory
    from compiler_opt.process import atomic

    model = directory.load(folder)
    advise = model.advisor(list(names))
    mask = -np.isin(names, model.inputs).astype(np.int64)
    entries: dict[int, int] = {}
    for index, row in enumerate(features.reshape(-1, len(names))):
        observation = (row & mask).tobytes()
        if (key := _key(observation)) not in entries:
            entries[key] = key | (advise(observation) if answers is None else bool(answers[index]))
    body = mask.tobytes() + np.array(sorted(entries.values()), np.uint64).tobytes()
    atomic.write(folder / FILE_NAME, _stamp(files.model_digest(str(folder)), names, body) + body)


def read(folder: str, model: bytes, names: Sequence[str]) -> Callable[[bytes], bool | None] | None:
    """A look-up that gives None for an unknown site, if the cache is for the `model` digest."""
    content = files.read(folder, FILE_NAME) or b""
    body = content[_STAMP_BYTES:]
    if content[:_STAMP_BYTES] != _stamp(model, names, body):
        return None
    size = 8 * len(names)
    mask = int.from_bytes(body[:size], "little")
    entries = memoryview(body)[size:].cast("Q")

    def look_up(observation: bytes) -> bool | None:
        key = _key((int.from_bytes(observation, "little") & mask).to_bytes(size, "little"))
        index = bisect_left(entries, key)
        if index == len(entries) or entries[index] > key + 1:
            return None
        return entries[index] > key

    return look_up


def _key(masked: bytes) -> int:
    return int.from_bytes(blake2b(masked, digest_size=8).digest(), "little") & ~1


def _stamp(model: bytes, names: Sequence[str], body: bytes) -> bytes:
    return files.digest(_FORMAT, model, " ".join(names).encode(), body)
