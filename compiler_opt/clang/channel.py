"""Clang's interactive channel: it asks about each call site, and waits for the answer.

The launcher imports this on every compile, so it stays clear of slow imports.
"""

import io
import json
import os
import sys
from collections.abc import Callable, Iterator

from compiler_opt.errors import UserError

DECISION = "inlining_decision"
DEFAULT = "inlining_default"
# Before LLVM 21, asking for the heuristic's answer writes it over this feature.
OVERWRITTEN_FEATURE = "callee_basic_block_count"

# Takes one call site's features, as native int64 values, and says whether to inline.
Advisor = Callable[[bytes], bool]
# Takes the names of the features, in clang's order.
AdvisorFactory = Callable[[list[str]], Advisor]

_ANSWERS = (bytes(8), (1).to_bytes(8, sys.byteorder))
_TYPE_BYTES = {"int64_t": 8, "int32_t": 4, "float": 4}


def read_header(stream: io.BufferedIOBase) -> list[dict] | None:
    """The specs of an observation's tensors, or None if clang wrote nothing."""
    line = stream.readline()
    return json.loads(line)["features"] if line.endswith(b"\n") else None


def tensor_bytes(spec: dict) -> int:
    size = _TYPE_BYTES[spec["type"]]
    for extent in spec["shape"]:
        size *= extent
    return size


def read_observations(stream: io.BufferedIOBase, size: int) -> Iterator[bytes]:
    """Each observation's tensors. They are read by length, because they may hold newlines."""
    for line in stream:
        if line.startswith(b'{"observation"'):
            tensors = stream.read(size + 1)
            if len(tensors) <= size:
                return  # Clang died mid-question; its exit status tells why.
            yield tensors[:size]


class Channel:
    """One compile's pipes. Start clang with `flags` and `clang_ends`, then call `serve`.

    Clang opens two paths. They are links to pipes that it inherits rather than FIFOs, so that its
    exit always shows as end of file, even if it never opens them (as at -O0).
    """

    def __init__(self, folder: str, with_default: bool) -> None:
        base = f"{folder}/channel"
        questions, to_host = os.pipe()
        from_host, self._answers = os.pipe()
        self._questions = os.fdopen(questions, "rb")
        self.clang_ends: tuple[int, ...] = (from_host, to_host)
        os.symlink(f"/dev/fd/{from_host}", f"{base}.in")
        os.symlink(f"/dev/fd/{to_host}", f"{base}.out")
        options = ["-enable-ml-inliner=release", f"-inliner-interactive-channel-base={base}"]
        options += ["-inliner-interactive-include-default"] * with_default
        self.flags = [argument for option in options for argument in ("-mllvm", option)]
        self.names: list[str] = []
        self.observations: list[bytes] = []
        self.answers: list[bool] = []

    def __enter__(self) -> "Channel":
        return self

    def __exit__(self, *_: object) -> None:
        self._close_clang_ends()
        self._questions.close()
        os.close(self._answers)

    def serve(self, make_advisor: AdvisorFactory) -> None:
        """Answers until clang exits, and keeps the dialogue."""
        self._close_clang_ends()
        specs = read_header(self._questions)
        if specs is None:
            return
        for spec in specs:
            if (spec["type"], tensor_bytes(spec)) != ("int64_t", 8):
                raise UserError(f"clang's feature {spec['name']} is not a single integer")
        self.names = [spec["name"] for spec in specs]
        advise = make_advisor(self.names)
        for observation in read_observations(self._questions, 8 * len(specs)):
            answer = advise(observation)
            try:
                os.write(self._answers, _ANSWERS[answer])
            except BrokenPipeError:
                return
            self.observations.append(observation)
            self.answers.append(answer)

    def _close_clang_ends(self) -> None:
        for end in self.clang_ends:
            os.close(end)
        self.clang_ends = ()
