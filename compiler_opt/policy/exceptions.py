"""`exceptions.json`: where tuning found that a policy is wrong for one program."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path

from compiler_opt.policy import exceptions_file, files, levels

FILE_NAME = files.EXCEPTIONS


@dataclasses.dataclass(frozen=True)
class Exceptions:
    # Answers by site key. They hold in every module, and outrank the model and the heuristic.
    sites: Mapping[int, bool] = dataclasses.field(default_factory=dict)
    # Whether the model answers for the other sites. If not, the heuristic does.
    use_model: bool = True
    # Modules where the heuristic answers in any case: each one's name, and its source's file name.
    heuristic_modules: Mapping[str, str] = dataclasses.field(default_factory=dict)
    # The program's other modules, likewise. The launcher needs them to tell namesakes apart.
    model_modules: Mapping[str, str] = dataclasses.field(default_factory=dict)
    # The tightest -O level that was tuned. A compile at a tighter one goes without the policy.
    level: str = levels.TIGHTEST

    def uses_model(self, module: str) -> bool:
        return self.use_model and module not in self.heuristic_modules

    def to_json(self) -> str:
        return exceptions_file.render(
            (self.sites, self.use_model, self.heuristic_modules, self.model_modules, self.level)
        )

    @classmethod
    def read(cls, folder: Path) -> "Exceptions":
        """None at all, if the policy was never tuned."""
        content = files.read(str(folder), FILE_NAME)
        return cls(*exceptions_file.parse(content, str(folder / FILE_NAME)))
