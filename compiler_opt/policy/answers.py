"""`answers.bin`: what the model says at a build's call sites, so that the launcher need not ask.

Loading NumPy takes longer than many compiles. The file is only a cache: the launcher ignores one
that is stale or damaged, and runs the model for any site that it lacks. Its layout is

    stamp    16 bytes: a digest of the version, the model, clang's feature names and the rest
    mask     8 bytes per feature: all ones if the model reads it
    entries  sorted 64-bit hashes of masked observations, each with its answer as the lowest bit
"""

from __future__ import annotations

import sys
from _blake2 import blake2b
from bisect import bisect_left

from compiler_opt.policy import files

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Sequence

    import numpy as np

    # Clang's feature names, and for each module its sites' features and the model's answers there.
    Known = tuple[Sequence[str], Iterable[tuple[np.ndarray, np.ndarray]]]
    # Gives None for a site that it does not know.
    LookUp = Callable[[bytes], bool | None]

_FORMAT = f"version 1, {sys.byteorder}-endian".encode()
_STAMP_BYTES = 16


def render(known: Known, inputs: Sequence[str], model_digest: bytes) -> bytes:
    """`inputs` are the features that the model reads."""
    import numpy as np

    names, modules = known
    mask = -np.isin(names, inputs).astype(np.int64)
    distinct: dict[bytes, bool] = {}
    for features, given in modules:
        rows = (features & mask).view(f"V{mask.nbytes}").ravel()
        distinct.update(zip(rows.tolist(), given.tolist(), strict=True))
    entries = sorted(_key(observation) | answer for observation, answer in distinct.items())
    body = mask.tobytes() + np.array(entries, np.uint64).tobytes()
    return _stamp(model_digest, names, body) + body


def parse(content: bytes, model_digest: bytes, names: Sequence[str]) -> LookUp:
    body = content[_STAMP_BYTES:]
    if content[:_STAMP_BYTES] != _stamp(model_digest, names, body):
        return lambda _: None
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


def _stamp(model_digest: bytes, names: Sequence[str], body: bytes) -> bytes:
    return files.digest(_FORMAT, model_digest, " ".join(names).encode(), body)
