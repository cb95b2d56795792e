"""Jobs in a form for a machine that has none of our files. What it has is not sent again."""

import collections
import contextlib
import dataclasses
import functools
import hashlib
import io
import pickle
import re
import tempfile
import threading
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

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


def _large_parts(job: Job) -> Iterable[object]:
    """What many jobs have in common, and a worker therefore gets only once."""
    return (job.rule.model, job.rule.sites) if job.rule else ()


class _File(NamedTuple):
    path: str
    # Tells it from an earlier file of that name.
    written: int


class _Command(NamedTuple):
    # The pickled arguments, or the error that asking for them raised.
    content: bytes
    # The position of each argument that ends in a file's path, and that file.
    files: tuple[tuple[int, _File], ...]


class PackedJob(NamedTuple):
    # The job, pickled with a `_Command` in place of its module and a digest for each large part.
    content: bytes
    # Those parts, pickled, by digest.
    values: dict[bytes, bytes]
    files: list[_File]


class Batch(NamedTuple):
    """The contents of some packed jobs, and what their worker lacks for them."""

    jobs: list[bytes]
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


class _JobPickler(pickle.Pickler):
    def __init__(self, stream: io.BytesIO, references: dict[int, bytes | _Command]) -> None:
        """`references` holds what to write in place of some objects, by their identity."""
        super().__init__(stream)
        self._references = references

    def persistent_id(self, value: object) -> bytes | _Command | None:
        return self._references.get(id(value))


class _JobUnpickler(pickle.Unpickler):
    def __init__(self, content: bytes, look_up: Callable[[bytes | _Command], object]) -> None:
        super().__init__(io.BytesIO(content))
        self._look_up = look_up

    def persistent_load(self, reference: bytes | _Command) -> object:
        return self._look_up(reference)


def pack(jobs: Sequence[Job]) -> list[PackedJob]:
    parts = {id(part): part for job in jobs for part in _large_parts(job) if part is not None}
    contents = {key: pickle.dumps(part) for key, part in parts.items()}
    digests = {key: hashlib.sha256(content).digest() for key, content in contents.items()}
    packed = []
    for job in jobs:
        own = {id(part): digests[id(part)] for part in _large_parts(job) if part is not None}
        command, stream = _command(job.module, id(job.module)), io.BytesIO()
        _JobPickler(stream, {**own, id(job.module): command}).dump(job)
        values = {digest: contents[key] for key, digest in own.items()}
        packed.append(PackedJob(stream.getvalue(), values, [file for _, file in command.files]))
    return packed


class Sender:
    """Remembers what one worker was sent."""

    def __init__(self) -> None:
        self._values: collections.deque[bytes] = collections.deque(maxlen=_VALUES_KEPT // 2)
        self._files: set[_File] = set()

    def batch(self, jobs: Sequence[PackedJob]) -> Batch:
        batch = Batch([job.content for job in jobs], {}, {})
        for job in jobs:
            for digest, content in job.values.items():
                if digest not in self._values:
                    self._values.append(digest)
                    batch.values[digest] = content
            for file in job.files:
                if file not in self._files:
                    self._files.add(file)
                    batch.files[file] = None
                    with contextlib.suppress(OSError):
                        batch.files[file] = Path(file.path).read_bytes()
        return batch


@dataclasses.dataclass(frozen=True)
class _ModuleCopy:
    """All that the runner asks of a module."""

    command: list[str] | UserError
    # The sender has checked the size.
    bitcode_bytes = 0

    def arguments(self) -> list[str]:
        if isinstance(self.command, UserError):
            raise self.command
        return self.command


class Receiver:
    """Keeps what batches bring, the files under `folder`."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._lock = threading.Lock()
        self._values: collections.OrderedDict[bytes, Any] = collections.OrderedDict()
        self._copies: dict[_File, str] = {}

    def unpack(self, batch: Batch) -> list[Job] | None:
        """None if it counts on something that is not here, as when it overtook another batch."""
        with self._lock:
            for file, content in batch.files.items():
                if file not in self._copies:
                    copy = Path(tempfile.mkdtemp(dir=self._folder)) / Path(file.path).name
                    if content is not None:
                        copy.write_bytes(content)
                    self._copies[file] = str(copy)
            for digest, content in batch.values.items():
                self._values[digest] = pickle.loads(content)
                self._values.move_to_end(digest)
            try:
                return [_JobUnpickler(job, self._look_up).load() for job in batch.jobs]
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

    def _look_up(self, reference: bytes | _Command) -> object:
        if isinstance(reference, bytes):
            return self._values[reference]
        arguments = pickle.loads(reference.content)
        for position, file in reference.files:
            arguments[position] = arguments[position].removesuffix(file.path) + self._copies[file]
        return _ModuleCopy(arguments)
