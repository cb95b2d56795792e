"""Names the caller and callee of each question, from clang's optimization remarks."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

# The layout is fixed, and a YAML library would spend longer on it than clang does.
# ForceStop remarks have no callee, and so do not match.
_REMARK = re.compile(
    rb"\nFunction: +([^\n]+)\n(?:Hotness:[^\n]+\n)?Args:\n  - Callee: +([^\n]+)\n([^.]*)\.\.\."
)
_NOT_ZERO = re.compile(rb"'-?[1-9]")
_PIECE_BYTES = 512 * 1024


def flags(path: Path, cc1: bool) -> list[str]:
    """Makes clang write the remarks to `path`. YAML, because bitstream crashes clang 19."""
    options = ["-opt-record-file", str(path), "-opt-record-passes", "inline-ml"]
    return options if cc1 else [part for option in options for part in ("-Xclang", option)]


def _read(stream: BinaryIO) -> Iterator[tuple[bytes, bytes, int]]:
    """Each remark's caller, callee and a hash of its features: 0 if they are all zero.

    In pieces, because a large module's remarks take hundreds of megabytes.
    """
    rest = b""
    while piece := stream.read(_PIECE_BYTES):
        whole, end, rest = (rest + piece).rpartition(b"\n...\n")
        for caller, callee, arguments in _REMARK.findall(whole + end):
            features = arguments.rpartition(b"  - ShouldInline")[0]
            yield caller, callee, hash(features) if _NOT_ZERO.search(features) else 0


def call_sites(remarks: BinaryIO, observations: Sequence[bytes]) -> list[tuple[bytes, bytes]]:
    """The (caller, callee) symbols of each observation.

    A mandatory inlining adds a remark but no question. It repeats the features of the question
    before it, or has zeros if there was none, which is how it is told apart.
    """
    found = list(_read(remarks))
    surplus = len(found) - len(observations)
    sites: list[tuple[bytes, bytes]] = []
    previous = None
    for caller, callee, features in found:
        position = len(sites)
        if surplus > 0:
            if position == 0:
                unasked = features == 0
            else:
                asked_again = (
                    position < len(observations)
                    and observations[position] == observations[position - 1]
                )
                unasked = features == previous and not asked_again
            if unasked:
                surplus -= 1
                continue
            previous = features
        sites.append((_unquote(caller), _unquote(callee)))
    if len(sites) != len(observations):
        raise ValueError(
            f"clang's {len(found)} remarks do not fit its {len(observations)} questions"
        )
    return sites


def _unquote(symbol: bytes) -> bytes:
    return symbol[1:-1] if symbol[:1] in b"'\"" else symbol
