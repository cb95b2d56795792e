"""What a run needs to resume. Builds are not stored: the corpus may have changed since."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from compiler_opt.errors import UserError
from compiler_opt.learn.course import Course
from compiler_opt.learn.outputs import CHECKPOINT
from compiler_opt.policy import archive
from compiler_opt.policy.network import Network

_VERSION = 1
_REMEDY = "Delete it to start again; saved_policy is not affected."


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    round: int
    # The policy that training started from, and the one that it has reached.
    anchor: Network
    current: Network
    # Labels and experience, under "<program>/". Programs that sit out a run keep theirs.
    programs: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)

    @classmethod
    def read(cls, root: Path, names: Sequence[str]) -> "Checkpoint | None":
        path = root / CHECKPOINT
        if not path.exists():
            return None
        arrays = archive.read(path, _VERSION, _REMEDY)
        if tuple(arrays["features"]) != tuple(names):
            raise UserError(f"{path} is from a clang with other features. {_REMEDY}")
        anchor, current = (Network.from_arrays(arrays, name) for name in ("anchor.", "current."))
        programs = {name: array for name, array in arrays.items() if "/" in name}
        return cls(int(arrays["round"]), anchor, current, programs)

    def write(self, root: Path, names: Sequence[str]) -> None:
        arrays = {"round": np.array(self.round), "features": np.array(names), **self.programs}
        arrays |= self.anchor.to_arrays("anchor.") | self.current.to_arrays("current.")
        archive.write(root / CHECKPOINT, _VERSION, arrays)

    def restore(self, courses: Sequence[Course]) -> None:
        for course in courses:
            course.restore(self.programs, _prefix(course, courses))

    def advanced(self, rounds: int, current: Network, courses: Sequence[Course]) -> "Checkpoint":
        programs = dict(self.programs)
        for course in courses:
            programs |= course.to_arrays(_prefix(course, courses))
        return Checkpoint(self.round + rounds, self.anchor, current, programs)


def _prefix(course: Course, courses: Sequence[Course]) -> str:
    # A corpus of one program has the name of its folder, which may change.
    return f"{course.name}/" if len(courses) > 1 else "/"
