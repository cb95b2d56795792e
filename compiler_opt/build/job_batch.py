"""Jobs in a form for a machine that has none of our files. What it has is not sent again."""

import collections
import contextlib
import dataclasses
import functools
import hashlib
import pickle
import re
import tempfile
import threading
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, cast

from compiler_opt.build.runner import Job
from compiler_opt.corpus import limits
from compiler_opt.corpus.corpus import Module
from compiler_opt.errors import UserError

# Flags whose file clang reads when it compiles bitcode. Sending whatever looks like a path would
# give away files that a command merely mentions, as in -DKEY=/etc/key.
_INPUT_FLAG = re.compile(
    r"-f(?:thinlto-index|pass-plugin|memory-profile-use|basic-block-sections=list"
    r"|profile-(?:instrument-use-path|instr-use|sample-use|use|remapping-file|list)"
    r"|[\w-]+-(?:ignore|allow|black|attr-)list)="
)
# Policies and exception tables that a worker keeps. The sender counts on half as many.
_VALUES_KEPT = 128
_COMMANDS_KEPT = 8192


class _Value(NamedTuple):
    digest: bytes
    content: bytes


class _File(NamedTuple):
    path: str
    # Tells it from an earlier file of that name.
    written: int


class _Command(NamedTuple):
    # The pickled arguments, or the error that asking for them raised.
    content: bytes
    # The position of each argument that ends in a file's path, and that file.
    files: tuple[tuple[int, _File], ...]


class Order(NamedTuple):
    """A job, ready to be put in a parcel."""

    command: _Command
    policy: _Value
    overrides: _Value
    other_fields: dict[str, Any]


@dataclasses.dataclass
class Parcel:
    # Values are named by their digests.
    jobs: list[tuple[bytes, tuple[tuple[int, _File], ...], bytes, bytes, dict[str, Any]]]
    values: dict[bytes, bytes]
    # None for a file that cannot be read, which clang then reports.
    files: dict[_File, bytes | None]


@functools.lru_cache(_COMMANDS_KEPT)
def _command(module: Module, _identity: int) -> _Command:
    """Modules with different flag edits compare equal, so their identity is part of the key."""
    try:
        limits.check_module(module.bitcode_bytes)
        arguments = module.arguments()
    except (UserError, OSError) as error:
        return _Command(pickle.dumps(UserError(str(error))), ())
    files = []
    for position, argument in enumerate(arguments):
        flag = _INPUT_FLAG.match(argument)
        if flag or argument == str(module.bitcode):
            path, written = argument[flag.end() :] if flag else argument, 0
            with contextlib.suppress(OSError):
                written = Path(path).stat().st_mtime_ns
            files.append((position, _File(path, written)))
    return _Command(pickle.dumps(arguments), tuple(files))


def orders(jobs: Sequence[Job]) -> list[Order]:
    values: dict[int, _Value] = {}

    def value(shared: object) -> _Value:
        if id(shared) not in values:
            content = pickle.dumps(shared)
            values[id(shared)] = _Value(hashlib.sha256(content).digest(), content)
        return values[id(shared)]

    made = []
    for job in jobs:
        fields = dict(vars(job))
        module, policy, overrides = map(fields.pop, ("module", "policy", "overrides"))
        made.append(Order(_command(module, id(module)), value(policy), value(overrides), fields))
    return made


class Sender:
    """Remembers what one worker was sent."""

    def __init__(self) -> None:
        self._values: collections.deque[bytes] = collections.deque(maxlen=_VALUES_KEPT // 2)
        self._files: set[_File] = set()

    def pack(self, wanted: Iterable[Order]) -> Parcel:
        parcel = Parcel([], {}, {})
        for command, policy, overrides, fields in wanted:
            parcel.jobs.append((*command, policy.digest, overrides.digest, fields))
            for digest, content in (policy, overrides):
                if digest not in self._values:
                    self._values.append(digest)
                    parcel.values[digest] = content
            for _, file in command.files:
                if file not in self._files:
                    self._files.add(file)
                    parcel.files[file] = None
                    with contextlib.suppress(OSError):
                        parcel.files[file] = Path(file.path).read_bytes()
        return parcel


@dataclasses.dataclass(frozen=True)
class _Copy:
    """All that the runner asks of a module."""

    command: list[str] | UserError
    # The sender has checked the size.
    bitcode_bytes = 0

    def arguments(self) -> list[str]:
        if isinstance(self.command, UserError):
            raise self.command
        return self.command


class Receiver:
    """Keeps what parcels bring, the files under `folder`."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._lock = threading.Lock()
        self._values: collections.OrderedDict[bytes, Any] = collections.OrderedDict()
        self._copies: dict[_File, str] = {}

    def unpack(self, parcel: Parcel) -> list[Job] | None:
        """None if it counts on something that is not here, as when it overtook another parcel."""
        with self._lock:
            for file, content in parcel.files.items():
                if file not in self._copies:
                    copy = Path(tempfile.mkdtemp(dir=self._folder)) / Path(file.path).name
                    if content is not None:
                        copy.write_bytes(content)
                    self._copies[file] = str(copy)
            for digest, content in parcel.values.items():
                self._values[digest] = pickle.loads(content)
                self._values.move_to_end(digest)
            try:
                return [self._job(*job) for job in parcel.jobs]
            except KeyError:
                return None
            finally:
                while len(self._values) > _VALUES_KEPT:
                    self._values.popitem(last=False)

    def with_original_paths(self, text: str) -> str:
        with self._lock:
            for file, copy in self._copies.items():
                text = text.replace(copy, file.path)
        return text

    def _job(
        self,
        command: bytes,
        files: Iterable[tuple[int, _File]],
        policy: bytes,
        overrides: bytes,
        fields: dict[str, Any],
    ) -> Job:
        arguments = pickle.loads(command)
        for position, file in files:
            arguments[position] = arguments[position].removesuffix(file.path) + self._copies[file]
        module = cast(Module, _Copy(arguments))
        return Job(module, self._values[policy], self._values[overrides], **fields)
