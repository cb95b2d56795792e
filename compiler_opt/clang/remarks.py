"""Names the caller and callee of each question, from clang's optimization remarks."""

import re
from collections.abc import Sequence
from pathlib import Path

# A YAML library takes fifty times as long as clang's own work on a decision; the layout is fixed.
# ForceStop remarks have no callee, and so do not match.
_REMARK = re.compile(
    rb"\nFunction: +([^\n]+)\n(?:Hotness:[^\n]+\n)?Args:\n  - Callee: +([^\n]+)\n([^.]*)\.\.\."
)


def flags(path: Path, cc1: bool) -> list[str]:
    """Makes clang write the remarks to `path`. YAML, because bitstream crashes clang 19."""
    options = ["-opt-record-file", str(path), "-opt-record-passes", "inline-ml"]
    return options if cc1 else [part for option in options for part in ("-Xclang", option)]


def call_sites(remarks: bytes, observations: Sequence[bytes]) -> list[tuple[bytes, bytes]]:
    """The (caller, callee) symbols of each observation.

    A mandatory inlining adds a remark but no question. It repeats the features of the question
    before it, or has zeros if there was none, which is how it is told apart.
    """
    found = _REMARK.findall(remarks)
    surplus = len(found) - len(observations)
    sites: list[tuple[bytes, bytes]] = []
    previous = None
    for caller, callee, arguments in found:
        position = len(sites)
        if surplus > 0:
            features = arguments.rpartition(b"  - ShouldInline")[0]
            if position == 0:
                unasked = not re.search(rb"'-?[1-9]", features)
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
