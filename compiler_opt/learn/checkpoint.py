"""What a run needs to resume. Builds are not stored: the corpus may have changed since."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from compiler_opt.errors import UserError
from compiler_opt.policy import archive
from compiler_opt.policy.network import Network
from compiler_opt.process import atomic

FILE_NAME = "checkpoint.npz"

_VERSION = 1
_REMEDY = "Delete it to start again; the saved policy is not affected."


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    round: int
    # The network that training started from, and the one that it has reached.
    anchor: Network
    current: Network
    # The learners' own state, under names with a slash. What this run does not use stays as it is.
    arrays: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)

    @classmethod
    def read(cls, root: Path, names: Sequence[str]) -> "Checkpoint | None":
        path = root / FILE_NAME

        def convert(arrays: dict[str, np.ndarray]) -> Checkpoint:
            if tuple(arrays["features"]) != tuple(names):
                raise UserError(f"{path} is from a clang with other features. {_REMEDY}")
            anchor, current = (
                Network.from_arrays(arrays, each) for each in ("anchor.", "current.")
            )
            own = {name: array for name, array in arrays.items() if "/" in name}
            return cls(int(arrays["round"]), anchor, current, own)

        return archive.read(path, _VERSION, _REMEDY, convert) if path.exists() else None

    def write(self, root: Path, names: Sequence[str]) -> None:
        arrays = {"round": np.array(self.round), "features": np.array(names), **self.arrays}
        arrays |= self.anchor.to_arrays("anchor.") | self.current.to_arrays("current.")
        atomic.write(root / FILE_NAME, archive.render(_VERSION, arrays))
