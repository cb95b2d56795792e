"""Traces in ml-compiler-opt's format: a TFRecord file with one SequenceExample per module."""

import contextlib
import dataclasses
import functools
import glob
import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
from google.protobuf.message import DecodeError

from compiler_opt.clang.channel import DECISION, DEFAULT
from compiler_opt.errors import UserError, as_os_error
from compiler_opt.export.tf_import import quietly, tf
from compiler_opt.process import atomic

REWARD = "reward"
# More decisions than this add nothing to quantiles or cloning, so readers keep a random sample.
MAX_DECISIONS = 1_000_000

_FRAMING_BYTES = 16
# A call to TensorFlow's parser costs milliseconds, so small records share one.
_BATCH_BYTES = 4_000_000
_REMEDY = "Run generate_default_trace again."


@dataclasses.dataclass(frozen=True)
class Trace:
    names: tuple[str, ...]
    features: np.ndarray
    decisions: np.ndarray
    # The heuristic's answers, if the trace has them.
    defaults: np.ndarray | None
    # Whether records were passed over for lack of time.
    hurried: bool = False


@contextlib.contextmanager
def writer(path: Path) -> Iterator[Callable[[Mapping[str, np.ndarray]], None]]:
    """Yields a function that appends one module, given a value per decision for each key."""
    with atomic.new_file(path) as partial:
        try:
            with tf.io.TFRecordWriter(str(partial)) as records:
                yield lambda columns: records.write(_serialize(columns))
        except tf.errors.OpError as error:
            raise as_os_error(error.message) from None


def _serialize(columns: Mapping[str, np.ndarray]) -> bytes:
    example = tf.train.SequenceExample()
    for name, values in columns.items():
        # Serialized lists concatenate, so each distinct value is encoded only once.
        distinct, positions = np.unique(values, return_inverse=True)
        encoded = np.array([_one_value(value) for value in distinct.tolist()], object)
        example.feature_lists.feature_list[name].ParseFromString(b"".join(encoded[positions]))
    return example.SerializeToString(deterministic=True)


@functools.lru_cache(1 << 16, typed=True)
def _one_value(value: float) -> bytes:
    entry = tf.train.FeatureList()
    feature = entry.feature.add()
    if isinstance(value, float):
        feature.float_list.value.append(value)
    else:
        feature.int64_list.value.append(int(value))
    return entry.SerializeToString()


class _Pace:
    """Spreads the time for reading evenly over the files, since the largest modules come first."""

    def __init__(self, paths: Sequence[Path], seconds: float) -> None:
        self._total = sum(path.stat().st_size for path in paths)
        self._seconds = seconds
        self._start = time.monotonic()
        self._done = 0
        self.hurried = False

    def allows(self, size: int) -> bool:
        """Whether there is time to parse the next record."""
        self._done += size
        # The head start absorbs the first, slow call of the parser.
        due = self._seconds * (0.2 + 0.6 * self._done / max(self._total, self._done))
        late = time.monotonic() - self._start > due
        self.hurried |= late
        return not late

    def is_over(self) -> bool:
        return time.monotonic() - self._start > self._seconds


def read(patterns: Sequence[str], seconds: float = math.inf) -> Trace:
    """Reads files or globs, or an even part of them if all would take longer than `seconds`.

    Keys that are not one integer per decision are left out.
    """
    rng = np.random.default_rng(0)
    keys: list[str] = []
    tables: list[np.ndarray] = []
    held, share = 0, 1.0
    paths = _expand(patterns)
    pace = _Pace(paths, seconds)
    for path in paths:
        for table in _tables(path, keys, pace):
            tables.append(table[rng.random(len(table)) < share])
            held += len(tables[-1])
            while held > MAX_DECISIONS:
                tables = [np.concatenate([t[rng.random(len(t)) < 0.5] for t in tables])]
                held, share = len(tables[0]), share / 2
    if not held:
        raise UserError(f"{', '.join(patterns)}: the trace has no decisions. {_REMEDY}")
    table = np.concatenate(tables)
    names = tuple(key for key in keys if key not in (DECISION, DEFAULT))
    defaults = table[:, keys.index(DEFAULT)] != 0 if DEFAULT in keys else None
    features = table[:, [keys.index(name) for name in names]]
    return Trace(names, features, table[:, keys.index(DECISION)] != 0, defaults, pace.hurried)


def _expand(patterns: Sequence[str]) -> list[Path]:
    paths: list[Path] = []
    for pattern in (str(Path(pattern).expanduser()) for pattern in patterns):
        matches = [pattern] if Path(pattern).exists() else sorted(glob.glob(pattern))  # noqa: PTH207
        if not matches:
            raise UserError(f"there is no trace {pattern}. Make one with generate_default_trace.")
        paths += map(Path, matches)
    for path in paths:
        if path.is_dir():
            raise UserError(f"{path} is a folder. Give the file that generate_default_trace wrote.")
    return paths


def _tables(path: Path, keys: list[str], pace: _Pace) -> Iterator[np.ndarray]:
    """A table per batch of records, with a column per key. The first record fills in `keys`."""
    with quietly():
        records = tf.compat.v1.io.tf_record_iterator(str(path))
    unread = path.stat().st_size
    batch: list[bytes] = []
    longest = 0
    try:
        for record in records:
            unread -= len(record) + _FRAMING_BYTES
            if not keys:
                keys += _keys(record, path)
            elif not pace.allows(len(record) + _FRAMING_BYTES):
                if pace.is_over():
                    unread = 0
                    break
                continue
            # The parser pads each record to the longest.
            if batch and (len(batch) + 1) * max(longest, len(record)) > _BATCH_BYTES:
                yield _parse(batch, keys)
                batch, longest = [], 0
            batch.append(record)
            longest = max(longest, len(record))
        if unread > 0:
            raise DecodeError  # TensorFlow takes a cut inside a record's header for the end.
        if batch:
            yield _parse(batch, keys)
    except (tf.errors.DataLossError, DecodeError):
        raise UserError(f"{path} is cut short, or is not a trace. {_REMEDY}") from None
    except (tf.errors.OpError, ValueError) as error:
        cause = str(getattr(error, "message", error)).rpartition("}} ")[2]
        raise UserError(f"cannot read {path}: {cause}") from None


def _keys(record: bytes, path: Path) -> list[str]:
    lists = tf.train.SequenceExample.FromString(record).feature_lists.feature_list
    keys = sorted(
        key
        for key, entries in lists.items()
        if entries.feature and len(entries.feature[0].int64_list.value) == 1
    )
    if DECISION not in keys:
        raise UserError(f"{path} is not an inlining trace: it has no {DECISION}")
    return keys


def _parse(records: list[bytes], keys: list[str]) -> np.ndarray:
    spec = {key: tf.io.FixedLenSequenceFeature((), tf.int64) for key in keys}
    _, columns, lengths = tf.io.parse_sequence_example(records, sequence_features=spec)
    counts = lengths[DECISION].numpy()
    if any((lengths[key].numpy() != counts).any() for key in keys):
        raise ValueError("a record's features differ in length")
    filled = np.arange(counts.max()) < counts[:, None]
    return np.stack([columns[key].numpy()[filled] for key in keys], axis=1).astype(np.int32)
