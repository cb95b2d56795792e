"""A policy directory as it acts on each module: the model or the heuristic, plus exceptions."""

import contextlib
import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from compiler_opt.corpus.corpus import Module
from compiler_opt.errors import UserError
from compiler_opt.policy import directory, levels
from compiler_opt.policy.exceptions import Exceptions
from compiler_opt.policy.protocol import Heuristic, Policy, columns
from compiler_opt.rollout.runner import Job, Record


@dataclasses.dataclass(frozen=True)
class Deployed:
    model: Policy = dataclasses.field(default_factory=Heuristic)
    exceptions: Exceptions = dataclasses.field(default_factory=Exceptions)

    @classmethod
    def load(cls, folder: Path, features: Sequence[str]) -> "Deployed":
        """Refuses a policy that needs more than `features`."""
        model = directory.load(folder)
        try:
            columns(model.inputs, features)
        except UserError as error:
            raise UserError(f"{folder}: {error}") from None
        return cls(model, Exceptions.read(folder))

    def job(self, module: Module, record: Record = Record.NOTHING) -> Job:
        if not self.suits(module):
            return Job(module, Heuristic(), record=record)
        policy = self.model if self.exceptions.uses_model(module.name) else Heuristic()
        return Job(module, policy, self.exceptions.sites, record)

    def suits(self, module: Module) -> bool:
        tuned_at = self.exceptions.level
        with contextlib.suppress(UserError, OSError):  # Its compile reports a damaged command.
            return tuned_at == levels.TIGHTEST or levels.suits(tuned_at, module.level)
        return True

    def with_exceptions(self, **fields: Any) -> "Deployed":
        return Deployed(self.model, dataclasses.replace(self.exceptions, **fields))
