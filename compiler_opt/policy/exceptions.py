"""`exceptions.json`: where tuning found that a policy is wrong for one program."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path

from compiler_opt.policy import exceptions_file, files

FILE_NAME = files.EXCEPTIONS


@dataclasses.dataclass(frozen=True)
class Exceptions:
    # Answers by site key. They outrank the model and the heuristic in all but the plain modules.
    sites: Mapping[int, bool] = dataclasses.field(default_factory=dict)
    # Whether the model answers for the other sites. If not, the heuristic does.
    use_model: bool = True
    # Modules that plain clang compiles: each one's name, and its source.
    plain_modules: Mapping[str, str] = dataclasses.field(default_factory=dict)
    # Modules where the heuristic answers in place of the model, likewise.
    heuristic_modules: Mapping[str, str] = dataclasses.field(default_factory=dict)
    # The program's other modules, likewise. They are needed to tell namesakes apart.
    model_modules: Mapping[str, str] = dataclasses.field(default_factory=dict)
    # The user's flags of these names. The last is a fraction.
    exclude_files: tuple[str, ...] = ()
    exclude_functions: tuple[str, ...] = ()
    max_stack_growth: float = exceptions_file.DEFAULT_STACK_GROWTH

    def to_json(self) -> str:
        return exceptions_file.render(vars(self))

    @classmethod
    def read(cls, folder: Path) -> "Exceptions":
        """None at all, if the policy was never tuned."""
        content = files.read(str(folder), FILE_NAME)
        return cls(**exceptions_file.parse(content, str(folder / FILE_NAME)))
