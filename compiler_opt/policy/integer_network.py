"""Runs a `Network` without NumPy, which takes longer to load than many files take to compile.

A row of weights is one long integer, with a 64-bit lane for each unit of the next layer. Adding and
multiplying such integers works on all lanes at once. The values are in fixed point, so the margin
is a little off: the launcher asks the real network about a close call.
"""

from __future__ import annotations

import sys
import zipimport
from _operator import itemgetter, mul
from _struct import Struct
from binascii import crc32

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any

# That of the file of weights.
VERSION = 1
# Margins further from zero than this have the real network's sign.
CLOSE_MARGIN = 1e-3

_BITS = 24
_ONE = 2**_BITS
_LANE_LIMIT = 2**63
_TYPES = {"q": b"'<i8'", "f": b"'<f4'", "I": b"'<U"}


class _Layer:
    """Its inputs have `_BITS` bits after the point, and its outputs twice as many."""

    def __init__(self, kernel: Sequence[float], bias: Sequence[float]) -> None:
        width = len(bias)
        self._lanes = Struct(f"<{width}q")
        # With this added, no lane is negative and so none borrows from the next.
        self._signs = int.from_bytes(_LANE_LIMIT.to_bytes(8, "little") * width, "little")
        weights = list(map(round, map(float(_ONE).__mul__, [*kernel, *bias])))
        self._largest = max(map(abs, weights))
        self._check(_ONE)
        *self.rows, last = (
            (int.from_bytes(self._lanes.pack(*weights[at : at + width]), "little") ^ self._signs)
            - self._signs
            for at in range(0, len(weights), width)
        )
        self._start = last * _ONE + self._signs

    def outputs(self, products: int, sum_of_inputs: int) -> tuple[int, ...]:
        """`products` is the sum of each input times its row."""
        self._check(sum_of_inputs + _ONE)
        packed = (products + self._start) ^ self._signs
        return self._lanes.unpack(packed.to_bytes(self._lanes.size, "little"))

    def _check(self, sum_of_inputs: int) -> None:
        if sum_of_inputs * self._largest >= _LANE_LIMIT:
            raise OverflowError


class IntegerNetwork:
    """Attributes:
    inputs, last_kernel: as `Network` has them.
    """

    def __init__(self, array: Callable[[str, str], Sequence[Any] | None]) -> None:
        """`array` gives the flat array of a name, in a `struct` type, if there is one."""
        self._array = array
        self.inputs = list(self._required("inputs", "I"))
        weights: list[Sequence[float]] = []
        while found := array(f"weights{len(weights)}", "f"):
            weights.append(found)
        self.last_kernel = bytes(weights[-2])  # type: ignore[arg-type]
        self._first, *self._others = map(_Layer, weights[::2], weights[1::2])
        ramps = zip(*(self._required(name, "f") for name in ("scale", "offset")), strict=True)
        self._ramps: list[list[tuple[float, float, int]]] = [[] for _ in self.inputs]
        sources = self._required("source", "q")
        for source, ramp, row in zip(sources, ramps, self._first.rows, strict=True):
            self._ramps[source].append((*ramp, row))
        widths = [len(layer.rows) for layer in self._others]
        if list(map(len, weights[1::2])) != [*widths, 1] or len(weights) % 2:
            raise ValueError("the layers do not fit each other")

    @classmethod
    def read(cls, path: str, content: bytes, prefix: str = "") -> IntegerNetwork | None:
        """None if anything is unusual about the file, whose bytes are `content`."""

        def array(name: str, kind: str) -> Sequence[Any] | None:
            return _array(archive, content, prefix + name, kind)

        try:
            # Unlike zipfile, this is loaded already.
            archive = zipimport.zipimporter(path)
            archive.invalidate_caches()
            version = _array(archive, content, "version", "q")
            return cls(array) if version and version[0] == VERSION else None
        except Exception:  # `Network.read` words every such fault.
            return None

    def margin_of(self, names: Sequence[str]) -> Callable[[bytes], float]:
        """As `Network.margin_of`. It gives 0 where the values are too large for the lanes."""
        wanted = itemgetter(0, *map(names.index, self.inputs))
        known: dict[tuple[int, ...], float] = {}
        by_value: list[dict[int, int]] = [{} for _ in self.inputs]

        def margin(observation: bytes) -> float:
            values = wanted(memoryview(observation).cast("q"))[1:]
            if (found := known.get(values)) is None:
                for ramps, products, value in zip(self._ramps, by_value, values, strict=True):
                    if value not in products:
                        products[value] = _ramp_products(ramps, value)
                found = known[values] = self._margin(sum(map(dict.__getitem__, by_value, values)))
            return found

        return margin

    def _margin(self, products: int) -> float:
        try:
            outputs = self._first.outputs(products, _ONE * len(self._first.rows))
            for layer in self._others:
                active = [each >> _BITS if each > 0 else 0 for each in outputs]
                products = sum(filter(None, map(mul, active, layer.rows)))
                outputs = layer.outputs(products, sum(active))
        except OverflowError:
            return 0
        return outputs[0] / _ONE**2

    def _required(self, name: str, kind: str) -> Sequence[Any]:
        if (found := self._array(name, kind)) is None:
            raise KeyError(name)
        return found


def _ramp_products(ramps: Sequence[tuple[float, float, int]], value: int) -> int:
    """See `encoding`."""
    heights = ((value * scale + offset, row) for scale, offset, row in ramps)
    return sum(round(_ONE * min(height, 1)) * row for height, row in heights if height > 0)


def _array(
    archive: zipimport.zipimporter, content: bytes, name: str, kind: str
) -> Sequence[Any] | None:
    """One of NumPy's .npy files. The kind "I" is for texts."""
    try:
        stored = archive.get_data(f"{name}.npy")
    except OSError:
        return None
    header, _, body = stored[10:].partition(b"\n")
    is_usual = _TYPES[kind] in header and b"'fortran_order': False" in header
    # zipimport does not look at the checksum.
    is_whole = crc32(stored).to_bytes(4, "little") in content
    if not (is_usual and is_whole and sys.byteorder == "little"):
        raise ValueError(name)
    if kind != "I":
        return memoryview(body).cast(kind)
    length = int(header.partition(_TYPES[kind])[2].partition(b"'")[0])
    text = "".join(map(chr, memoryview(body).cast("I")))
    return [text[at : at + length].rstrip("\0") for at in range(0, len(text), length)]
