"""The output folder of `tune` and `shrink`, from which a later run goes on."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from compiler_opt import ownership
from compiler_opt.errors import UserError
from compiler_opt.learn import best_policy
from compiler_opt.policy import archive
from compiler_opt.policy.directory import PolicyDirectory
from compiler_opt.process import atomic

_STATE, _BACKUP = "tuning.npz", "previous_exceptions.json"
_VERSION = 1


@dataclasses.dataclass(frozen=True)
class TuningState:
    # Whether training has had its chance. A short run may have left it no time.
    trained: bool = False
    # Whether the policy was tuned on a sample.
    sampled: bool = False
    steps: int = 0
    # What the proposers of changes have learned.
    arrays: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True)
class TuningOutput:
    path: Path

    @property
    def policy(self) -> PolicyDirectory:
        return PolicyDirectory.in_output(self.path)

    @property
    def training(self) -> Path:
        return self.path / "training"

    @property
    def before_link(self) -> "TuningOutput":
        return TuningOutput(self.path / "before_link")

    @property
    def in_link(self) -> "TuningOutput":
        return TuningOutput(self.path / "in_link")

    def has_policy(self) -> bool:
        """Refuses another command's policy, which is not ours to replace."""
        if not self.policy.is_empty and not self.policy.is_tuned:
            raise UserError(f"{self.policy} is not from tune. Choose another output folder.")
        return self.policy.is_tuned

    def was_tuned_whole(self) -> bool:
        return self.has_policy() and not self.state().sampled

    def state(self) -> TuningState:
        """A policy that came without its state counts as trained, if it uses its model."""
        if not self.has_policy():
            return TuningState()
        uses_model = self.policy.exceptions().use_model

        def convert(arrays: dict[str, np.ndarray]) -> TuningState:
            flags = (arrays.pop("trained", uses_model), arrays.pop("sampled", False))
            return TuningState(bool(flags[0]), bool(flags[1]), int(arrays.pop("steps")), arrays)

        if not (self.path / _STATE).exists():
            return TuningState(trained=uses_model)
        return archive.read(self.path / _STATE, _VERSION, "Delete it; the policy stays.", convert)

    def write_state(self, state: TuningState) -> None:
        own = {"trained": state.trained, "sampled": state.sampled, "steps": state.steps}
        atomic.write(self.path / _STATE, archive.render(_VERSION, {**own, **state.arrays}))

    def delete_state(self) -> None:
        (self.path / _STATE).unlink(missing_ok=True)

    def back_up(self, policy: PolicyDirectory) -> Path:
        """Keeps the exceptions of a policy that is about to be replaced, and returns where."""
        atomic.write(self.path / _BACKUP, policy.text())
        return self.path / _BACKUP

    def check_replaceable(self, trains: bool) -> None:
        """Refuses a folder in which a run would replace files that it did not write."""
        formats = (("inliner", "modules"), ("use_model", "inline", "keep_call"))

        def is_exceptions(path: Path) -> bool:
            return any(ownership.json_with("version", *keys)(path) for keys in formats)

        for each in (self, self.before_link, self.in_link):
            ownership.check_folder(each.path)
            ownership.check_file(each.path / _STATE, ownership.archive_with("steps"))
            ownership.check_file(each.path / _BACKUP, is_exceptions)
            if trains:
                best_policy.check_replaceable(each.training)
        for stage in (self.before_link, self.in_link):
            ownership.check_folder(Path(stage.policy), lambda at: PolicyDirectory(at).is_tuned)
