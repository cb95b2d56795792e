"""A policy directory as it acts on each module: the model or the heuristic, plus exceptions."""

import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from compiler_opt.build.runner import Job, Record
from compiler_opt.corpus.corpus import Module
from compiler_opt.errors import UserError
from compiler_opt.policy import directory, rule
from compiler_opt.policy.exceptions import Exceptions
from compiler_opt.policy.protocol import Heuristic, Policy, columns
from compiler_opt.policy.scope import Scope

EXCLUDED = "it matches --exclude_files"


@dataclasses.dataclass(frozen=True)
class Deployed:
    model: Policy = dataclasses.field(default_factory=Heuristic)
    exceptions: Exceptions = dataclasses.field(default_factory=Exceptions)
    # None acts on every module, for modules that have been checked before.
    scope: Scope | None = None

    @classmethod
    def load(cls, folder: Path, features: Sequence[str]) -> "Deployed":
        """Refuses a policy that needs more than `features`."""
        model = directory.load(folder)
        try:
            columns(model.inputs, features)
        except UserError as error:
            raise UserError(f"{folder}: {error}") from None
        exceptions = Exceptions.read(folder)
        return cls(model, exceptions, Scope.read(str(folder), vars(exceptions)))

    @functools.cached_property
    def _rule(self) -> rule.Rule:
        return rule.Rule(vars(self.exceptions), self.scope)

    def decider(self, module: Module) -> str:
        if self._rule.is_uniform:
            return self._rule.default  # Spares reading the module's files.
        return self._rule.decider(module.source, module.name)

    def job(self, module: Module, record: Record = Record.NOTHING) -> Job:
        if (decider := self.decider(module)) == rule.PLAIN:
            excluded = self.scope and self.scope.excludes(module.source)
            return Job(module, None, left_alone=EXCLUDED if excluded else "the policy lists it so")
        policy = self.model if decider == rule.MODEL else Heuristic()
        return Job(module, policy, self.exceptions.sites, record, scope=self.scope)

    def with_exceptions(self, **fields: Any) -> "Deployed":
        return dataclasses.replace(self, exceptions=dataclasses.replace(self.exceptions, **fields))
