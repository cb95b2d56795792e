"""Where evolution strategies stand, how they move, and how a checkpoint holds that."""

import dataclasses
import functools

import numpy as np

from compiler_opt.learn import optimizers
from compiler_opt.learn.checkpoint import Checkpoint
from compiler_opt.learn.optimizers import Moments
from compiler_opt.learn.subspace import Subspace
from compiler_opt.policy.network import Network
from compiler_opt.settings import EvolutionSettings

# No program's name starts with a slash.
_PREFIX = "/evolution/"
_ARRAYS = ("kernel", "bias", "position", "first", "second", "steps")


@dataclasses.dataclass(frozen=True)
class EsState:
    space: Subspace
    position: np.ndarray
    moments: Moments

    @classmethod
    def origin(cls, space: Subspace) -> "EsState":
        return cls(space, np.zeros(space.dimensions), Moments.zero(space.dimensions))

    @functools.cached_property
    def network(self) -> Network:
        return self.space.network(self.position)

    def stepped(self, gradient: np.ndarray, scale: float, settings: EvolutionSettings) -> "EsState":
        """`scale` is that of the noise. Without a gradient, even the momentum waits."""
        if not gradient.any():
            return self
        if settings.optimizer == "adam":
            moments = self.moments.updated(gradient, settings.beta1, settings.beta2)
            direction = optimizers.adam(moments, settings.beta1, settings.beta2)
        else:
            moments = self.moments.updated(gradient, settings.momentum, settings.beta2)
            direction = optimizers.momentum(moments)
        position = self.position + settings.step_size * scale * direction
        return EsState(self.space, position, moments)

    def stored_in(self, checkpoint: Checkpoint) -> Checkpoint:
        values = (self.space.kernel, self.space.bias, self.position, *self.moments)
        arrays = {_PREFIX + n: np.asarray(v) for n, v in zip(_ARRAYS, values, strict=True)}
        arrays |= self.space.start.to_arrays(f"{_PREFIX}start.")
        others = {n: array for n, array in checkpoint.arrays.items() if not n.startswith(_PREFIX)}
        return dataclasses.replace(checkpoint, current=self.network, arrays=others | arrays)

    @classmethod
    def restore(cls, checkpoint: Checkpoint) -> "EsState | None":
        """None if `train_locally` was the last to move the checkpoint's network."""
        arrays = checkpoint.arrays
        if f"{_PREFIX}position" not in arrays:
            return None
        kernel, bias, position, first, second, steps = (arrays[_PREFIX + n] for n in _ARRAYS)
        space = Subspace(Network.from_arrays(arrays, f"{_PREFIX}start."), kernel, bias)
        state = cls(space, position, Moments(first, second, int(steps)))
        return state if state.network == checkpoint.current else None
