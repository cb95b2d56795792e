"""A trained network's weights, run with NumPy."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from compiler_opt.clang.channel import Advisor
from compiler_opt.policy.encoding import Encoding
from compiler_opt.policy.protocol import columns

_BATCH = 4096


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

    @property
    def inputs(self) -> Sequence[str]:
        return self.encoding.inputs

    @property
    def layers(self) -> tuple[int, ...]:
        return tuple(len(bias) for bias in self.weights[1:-2:2])

    def same_as(self, other: "Network") -> bool:
        return self.layers == other.layers and all(map(np.array_equal, self.weights, other.weights))

    def advisor(self, names: list[str]) -> Advisor:
        margin = self.margin_of(names)
        return lambda observation: margin(observation) > 0

    def margin_of(self, names: Sequence[str]) -> Callable[[bytes], float]:
        """A function of one observation, for one compile: most of its sites are look-alikes."""
        wanted = np.array(columns(self.inputs, names))
        margin = functools.cache(lambda row: self._forward(np.frombuffer(row, np.int64)).item())
        return lambda observation: margin(np.frombuffer(observation, np.int64)[wanted].tobytes())

    def margins(self, names: Sequence[str], features: np.ndarray) -> np.ndarray:
        wanted = columns(self.inputs, names)
        margins = np.empty(len(features), np.float32)
        for start in range(0, len(features), _BATCH):
            batch = slice(start, start + _BATCH)
            margins[batch] = self._forward(features[batch, wanted])[:, 0]
        return margins

    def agrees(self, names: Sequence[str], features: np.ndarray, answers: np.ndarray) -> bool:
        # In growing pieces, because a network that differs mostly does so early.
        edges = [0, 256, 2048, len(answers)]
        return all(
            np.array_equal(self.margins(names, features[start:end]) > 0, answers[start:end])
            for start, end in itertools.pairwise(edges)
        )

    def _forward(self, features: np.ndarray) -> np.ndarray:
        values = self.encoding(features)
        for layer in range(0, len(self.weights), 2):
            if layer:
                np.maximum(values, 0, out=values)
            values = values @ self.weights[layer]
            values += self.weights[layer + 1]
        return values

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
        return cls(Encoding(inputs, *ramps), weights)
