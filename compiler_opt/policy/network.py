"""A trained network's weights, run with NumPy."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np

from compiler_opt.clang.channel import Advisor
from compiler_opt.policy import archive
from compiler_opt.policy.encoding import Encoding
from compiler_opt.policy.integer_network import VERSION
from compiler_opt.policy.model import columns

_BATCH = 4096
# Closer to zero than this, the way that a machine rounds single precision might decide.
CLOSE_MARGIN = 1e-2


@dataclasses.dataclass(frozen=True, eq=False)
class Network:
    """Dense ReLU layers that end in one number, the margin. Above zero means inline."""

    encoding: Encoding
    # Kernel, bias, kernel, bias, ...
    weights: tuple[np.ndarray, ...]

    @classmethod
    def random(
        cls, encoding: Encoding, layers: Sequence[int], rng: np.random.Generator
    ) -> "Network":
        widths = [len(encoding.source), *layers, 1]
        weights = []
        for rows, width in itertools.pairwise(widths):
            weights += [rng.normal(0, rows**-0.5, (rows, width)), np.zeros(width)]
        return cls(encoding, tuple(array.astype(np.float32) for array in weights))

    @classmethod
    def threshold(cls, cost: int) -> "Network":
        """Inlines where clang's estimate is below `cost`, as its -inline-threshold does."""
        one = np.ones(1, np.float32)
        encoding = Encoding(("cost_estimate",), np.zeros(1, int), one, (1 - cost) * one)
        return cls(encoding, (-one[None], one / 2))

    @property
    def inputs(self) -> Sequence[str]:
        return self.encoding.inputs

    @property
    def layers(self) -> tuple[int, ...]:
        return tuple(len(bias) for bias in self.weights[1:-2:2])

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Network) or self.layers != other.layers:
            return False
        pairs = zip(self.to_arrays().values(), other.to_arrays().values(), strict=True)
        return all(itertools.starmap(np.array_equal, pairs))

    @property
    def last_kernel(self) -> bytes:
        """An export has these bytes: TFLite transposes kernels, but this one is a column."""
        return self.weights[-2].tobytes()

    def advisor(self, names: list[str]) -> Advisor:
        margin = self.margin_of(names)
        return lambda observation: margin(observation) > 0

    def margin_of(self, names: Sequence[str]) -> Callable[[bytes], float]:
        """A function of one observation, for one compile: most of its sites are look-alikes."""
        wanted = np.array(columns(self.inputs, names))
        margin = functools.cache(
            lambda row: self._forward(np.frombuffer(row, np.int64)[None]).item()
        )
        return lambda observation: margin(np.frombuffer(observation, np.int64)[wanted].tobytes())

    def margins(self, names: Sequence[str], features: np.ndarray) -> np.ndarray:
        """Most sites look alike to a network, so it runs once for each that is distinct."""
        first, group = self.distinct(names, features)
        distinct = features[first][:, columns(self.inputs, names)]
        batches = np.split(distinct, range(_BATCH, len(distinct), _BATCH))
        return np.concatenate(list(map(self._forward, batches)))[group]

    def distinct(self, names: Sequence[str], features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """One row for each kind of site that it can tell apart, and the kind of each row."""
        # Sorting a 64-bit hash of each row is much quicker than sorting the rows.
        multipliers = np.random.default_rng(0).integers(2**63, size=len(names))
        multipliers[~np.isin(names, self.inputs)] = 0
        return np.unique(features @ multipliers, return_index=True, return_inverse=True)[1:]

    def _forward(self, features: np.ndarray) -> np.ndarray:
        """Close calls are redone in double precision, so that all machines answer alike."""
        ramps = self.encoding(features)
        margins = self._dense(ramps)
        if (close := np.abs(margins) < CLOSE_MARGIN).any():
            margins[close] = self._dense(ramps[close].astype(np.float64))
        return margins

    def _dense(self, values: np.ndarray) -> np.ndarray:
        for layer in range(0, len(self.weights), 2):
            if layer:
                np.maximum(values, 0, out=values)
            values = values @ self.weights[layer]
            values += self.weights[layer + 1]
        return values[:, 0]

    @classmethod
    def read(cls, path: str, remedy: str, prefix: str = "") -> "Network":
        return archive.read(Path(path), VERSION, remedy, lambda own: cls.from_arrays(own, prefix))

    def to_arrays(self, prefix: str = "") -> dict[str, np.ndarray]:
        arrays = {name: np.asarray(value) for name, value in vars(self.encoding).items()}
        arrays |= {f"weights{index}": array for index, array in enumerate(self.weights)}
        return {prefix + name: array for name, array in arrays.items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], prefix: str = "") -> "Network":
        inputs = tuple(arrays[f"{prefix}inputs"].tolist())
        ramps = (arrays[prefix + name] for name in ("source", "scale", "offset"))
        count = sum(name.startswith(f"{prefix}weights") for name in arrays)
        weights = tuple(arrays[f"{prefix}weights{index}"] for index in range(count))
        network = cls(Encoding(inputs, *ramps), weights)
        network.margins(inputs, np.zeros((1, len(inputs)), int))  # Raises if the shapes do not fit.
        return network


def to_file(networks: Mapping[str, Network]) -> bytes:
    """The content of a file with these networks, each under its prefix."""
    parts = (network.to_arrays(prefix) for prefix, network in networks.items())
    return archive.render(VERSION, {name: array for part in parts for name, array in part.items()})
