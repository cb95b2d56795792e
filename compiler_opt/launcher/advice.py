"""A policy directory's answers, at the least cost in start-up time."""

import os

from compiler_opt.clang.channel import DEFAULT, Advisor
from compiler_opt.clang.driver_command import DriverCommand
from compiler_opt.errors import UserError
from compiler_opt.launcher import module_match
from compiler_opt.policy import answers, exceptions_file, files, levels, overrides
from compiler_opt.policy.protocol import Heuristic

# Change this when the same files would give other answers, so that caches start afresh.
_RULES = b"1"


class Advice:
    """Answers as `rollout.deployed.Deployed` does: the model or the heuristic, then exceptions."""

    def __init__(self, folder: str) -> None:
        if not os.path.isabs(folder) and not os.path.exists(folder):
            raise UserError(
                f"there is no policy {folder} in {os.getcwd()}, where the compiler runs.\n"
                "  Give --policy_path an absolute path."
            )
        self._folder = folder
        self._model = files.model_digest(folder)
        content = files.read(folder, files.EXCEPTIONS)
        self.digest = files.digest(_RULES, self._model, content or b"")
        fields = exceptions_file.parse(content, os.path.join(folder, files.EXCEPTIONS))
        self._sites, self._use_model, self._heuristic_modules, self._model_modules = fields[:4]
        self.level = fields[4]

    def suits(self, command: DriverCommand) -> bool:
        return levels.suits(self.level, f"-O{command.optimization}")

    def uses_model(self, source: str, output: str) -> bool:
        if not self._use_model or not self._heuristic_modules:
            return self._use_model
        modules = {**self._model_modules, **self._heuristic_modules}
        return module_match.find(modules, source, output) not in self._heuristic_modules

    def advisor(self, names: list[str], use_model: bool) -> Advisor:
        advise = self._cached_model(names) if use_model else Heuristic().advisor(names)
        return overrides.overridden(advise, names, self._sites) if self._sites else advise

    def _cached_model(self, names: list[str]) -> Advisor:
        features = [name for name in names if name != DEFAULT]  # It comes last, if at all.
        look_up = answers.read(self._folder, self._model, features)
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

        model = directory.load(Path(self._folder))
        if files.model_digest(self._folder) != self._model:
            raise UserError(f"{self._folder} changed during the compile. Build again.")
        try:
            return model.advisor(features)
        except UserError as error:
            raise UserError(f"{self._folder}: {error}") from None
