"""Clang's interactive channel: it asks about each call site, and waits for the answer.

The register allocator can ask on the same pipes. See `allocation_order`.

The launcher imports this on every compile, so it stays clear of slow imports.
"""

import io
import os
import sys
from _collections_abc import Callable, Iterator

from compiler_opt import quick_json
from compiler_opt.clang import allocation_order
from compiler_opt.errors import UserError

DECISION = "inlining_decision"
DEFAULT = "inlining_default"
# Before LLVM 21, asking for the heuristic's answer writes it over this feature.
OVERWRITTEN_FEATURE = "callee_basic_block_count"

# Takes one call site's features, as native int64 values, and says whether to inline.
Advisor = Callable[[bytes], bool]
# Takes the names of the features, in clang's order.
AdvisorFactory = Callable[[list[str]], Advisor]
# Takes a function's symbol, and gives what answers the register allocator there.
AllocationFactory = Callable[[str], Callable[[bytes], bytes]]

_ANSWERS = (bytes(8), (1).to_bytes(8, sys.byteorder))
_HEADER = b'{"features"'
_OBSERVATION = b'{"observation"'
_CONTEXT = b'{"context"'
# Not clang's: whoever writes this line gets one back, once all before it has been dealt with.
SYNC = "sync"
# The driver's and cc1's flags that give a profile or take it away.
_PROFILE_FLAGS = (
    *("-fprofile-use", "-fprofile-instr-use", "-fprofile-sample-use", "-fauto-profile="),
    *("-fno-profile-use", "-fno-profile-instr-use", "-fprofile-instrument-use-path="),
)
_TYPE_BYTES = {"int64_t": 8, "int32_t": 4, "float": 4}


def true_names(names: list[str], default_overwrites_feature: bool) -> list[str]:
    """The names of what the tensors really hold, given the `names` in clang's header."""
    if default_overwrites_feature and DEFAULT in names:
        return [DEFAULT if name == OVERWRITTEN_FEATURE else name for name in names]
    return names


def options(base: str, with_default: bool) -> list[str]:
    """LLVM options that make the inliner ask on `base`.out and listen on `base`.in."""
    asking = ["-enable-ml-inliner=release", f"-inliner-interactive-channel-base={base}"]
    return asking + ["-inliner-interactive-include-default"] * with_default


def mllvm(llvm_options: list[str]) -> list[str]:
    """The options as cc1 and lld take them."""
    return [argument for option in llvm_options for argument in ("-mllvm", option)]


def late_stop(command: list[str]) -> list[str]:
    """LLVM options under which the heuristic's answers give the plain build.

    Clang stops asking once a module has doubled, which at -O2 it may. Some bound must stay, or
    exceptions could inline mutual recursion without end.
    """
    option = "-ml-advisor-size-increase-threshold"
    return [] if any(option in word for word in command) else [f"{option}=20"]


def cold_callers_only(command: list[str]) -> list[str]:
    """If the command has a profile, LLVM options under which clang asks only in cold functions."""
    uses = [word for word in command if word.startswith(_PROFILE_FLAGS)]
    if not uses or uses[-1].startswith("-fno-"):
        return []
    return ["-ml-inliner-skip-policy=if-caller-not-cold"]


def read_header(stream: io.BufferedIOBase) -> list[dict] | None:
    """The specs of an observation's tensors, or None if clang wrote nothing."""
    return _specs(stream.readline())


def _specs(header: bytes) -> list[dict] | None:
    return quick_json.loads(header)["features"] if header.endswith(b"\n") else None


def tensor_bytes(spec: dict) -> int:
    size = _TYPE_BYTES[spec["type"]]
    for extent in spec["shape"]:
        size *= extent
    return size


def read_observations(stream: io.BufferedIOBase, size: int) -> Iterator[bytes]:
    """Each observation's tensors."""
    for line in stream:
        if line.startswith(_OBSERVATION) and (tensors := _read_tensors(stream, size)):
            yield tensors


def _read_tensors(stream: io.BufferedIOBase, size: int) -> bytes | None:
    """Reads by length, because tensors may hold newlines. None if clang died mid-question."""
    tensors = stream.read(size + 1) or b""
    return tensors[:size] if len(tensors) > size else None


def _feature_names(specs: list[dict]) -> list[str]:
    for spec in specs:
        if (spec["type"], tensor_bytes(spec)) != ("int64_t", 8):
            raise UserError(f"clang's feature {spec['name']} is not a single integer")
    return [spec["name"] for spec in specs]


class Channel:
    """One compile's pipes. Start clang with `flags` and `clang_ends`, then call `serve`.

    Clang opens two paths. They are links to pipes that it inherits rather than FIFOs, so that its
    exit always shows as end of file, even if it never opens them (as at -O0).
    """

    def __init__(self, folder: str, with_default: bool, name: str = "channel") -> None:
        self.base = base = f"{folder}/{name}"
        questions, to_host = os.pipe()
        from_host, self._answers = os.pipe()
        self._questions = os.fdopen(questions, "rb")
        self.clang_ends: tuple[int, ...] = (from_host, to_host)
        os.symlink(f"/dev/fd/{from_host}", f"{base}.in")
        os.symlink(f"/dev/fd/{to_host}", f"{base}.out")
        self.flags = mllvm(options(base, with_default))
        self.names: list[str] = []
        self.observations: list[bytes] = []
        self.answers: list[bool] = []

    def __enter__(self) -> "Channel":
        return self

    def __exit__(self, *_: object) -> None:
        self._close_clang_ends()
        self._questions.close()
        os.close(self._answers)

    def serve(
        self, make_advisor: AdvisorFactory, allocate: AllocationFactory | None = None
    ) -> None:
        """Answers until clang exits, and keeps each observation and answer of the inliner's.

        Each module's inliner starts with a header of its own, and gets its own advisor. So does
        its register allocator, which also names each function.
        """
        self._close_clang_ends()
        size, is_allocator, reply = 0, False, self._recording(bool)
        for line in self._questions:
            if line.startswith(_OBSERVATION):
                if (question := _read_tensors(self._questions, size)) is None:
                    return  # The exit status tells why.
                try:
                    os.write(self._answers, reply(question))
                except BrokenPipeError:
                    return
            elif line.startswith(_HEADER) and (specs := _specs(line)):
                size = sum(map(tensor_bytes, specs))
                is_allocator = [spec["name"] for spec in specs] == allocation_order.FEATURES
                if not is_allocator:
                    self.names = _feature_names(specs)
                    reply = self._recording(make_advisor(self.names))
            elif line.startswith(_CONTEXT) and line.endswith(b"\n") and is_allocator and allocate:
                reply = allocate(quick_json.loads(line)["context"])
            elif line == f"{SYNC}\n".encode():
                os.write(self._answers, b"\n")

    def _recording(self, advise: Advisor) -> Callable[[bytes], bytes]:
        def reply(observation: bytes) -> bytes:
            answer = advise(observation)
            self.observations.append(observation)
            self.answers.append(answer)
            return _ANSWERS[answer]

        return reply

    def stop_waiting(self) -> None:
        """For a signal handler: ends `serve` even if a stray process still holds clang's ends."""
        if not self._questions.closed:
            os.set_blocking(self._questions.fileno(), False)

    def _close_clang_ends(self) -> None:
        for end in self.clang_ends:
            os.close(end)
        self.clang_ends = ()
