"""A policy directory's answers, at the least cost in start-up time."""

import os

from compiler_opt.clang.channel import DEFAULT, Advisor
from compiler_opt.clang.ir_dump import ModuleInfo
from compiler_opt.errors import UserError
from compiler_opt.launcher import messages
from compiler_opt.policy import answers, exceptions_file, files, overrides, rule
from compiler_opt.policy.protocol import Heuristic
from compiler_opt.policy.scope import Scope

# Change this when the same files would give other answers, so that caches start afresh.
_RULES = b"2"


class Advice:
    """Answers as `rollout.deployed.Deployed` does: the model or the heuristic, then exceptions."""

    def __init__(self, folder: str, scope: Scope | None = None) -> None:
        """A link's policy takes the `scope` of the directory that holds it."""
        if not os.path.isabs(folder) and not os.path.exists(folder):
            raise UserError(
                f"there is no policy {folder} in {os.getcwd()}, where the compiler runs.\n"
                "  Give --policy_path an absolute path."
            )
        self.folder = folder
        self._model = files.model_digest(folder)
        content = files.read(folder, files.EXCEPTIONS)
        exceptions = exceptions_file.parse(content, os.path.join(folder, files.EXCEPTIONS))
        self.scope = scope or Scope.read(folder, exceptions)
        self.rule = rule.Rule(exceptions, self.scope)
        self.uses_model = exceptions["use_model"]
        self._sites = exceptions["sites"]
        reach = os.fsencode(repr(vars(self.scope) | {"folder": ""}))
        self.digest = files.digest(_RULES, self._model, content or b"", reach)

    def admits(
        self, module: ModuleInfo, level: str | None, asks_in_hot_code: bool, for_lto: bool = False
    ) -> bool:
        """Whether the module's content lets the policy act. Tells the user of any mismatch."""
        if mismatch := self.scope.mismatch(module, level, for_lto):
            self.warn_of(mismatch)
            return False
        if module.clang and self.scope.clang and module.clang != self.scope.clang:
            messages.warn_once(
                f"{self.folder} was made with clang {self.scope.clang}, not {module.clang}. It "
                "still applies, but its figures do not. Run shrink again."
            )
        return not self.scope.protection(module, asks_in_hot_code)

    def warn_of(self, mismatch: str) -> None:
        messages.warn_once(
            f"{self.folder}: {mismatch}, so such code is compiled without it. "
            "If the build has changed, run shrink again."
        )

    def advisor(self, names: list[str], decider: str) -> Advisor:
        advise = self._cached_model(names) if decider == rule.MODEL else Heuristic().advisor(names)
        if decider == rule.PLAIN or not self._sites:
            return advise
        return overrides.overridden(advise, names, self._sites)

    def _cached_model(self, names: list[str]) -> Advisor:
        features = [name for name in names if name != DEFAULT]  # It comes last, if at all.
        look_up = answers.read(self.folder, self._model, features)
        if look_up is None:
            return self._load_model(features)
        model: Advisor | None = None

        def advise(observation: bytes) -> bool:
            nonlocal model
            if (answer := look_up(observation)) is not None:
                return answer
            model = model or self._load_model(features)
            return model(observation)

        return advise

    def _load_model(self, features: list[str]) -> Advisor:
        # NumPy would start a thread per core, in each of the build's parallel jobs.
        os.environ["OPENBLAS_NUM_THREADS"] = "1"
        from pathlib import Path

        from compiler_opt.policy import directory

        model = directory.load(Path(self.folder))
        if files.model_digest(self.folder) != self._model:
            raise UserError(f"{self.folder} changed during the compile. Build again.")
        try:
            return model.advisor(features)
        except UserError as error:
            raise UserError(f"{self.folder}: {error}") from None
