"""Who decides in a module. The launcher and the commands that measure a policy both ask here.

The launcher imports this on every compile, so it stays clear of slow imports.
"""

from compiler_opt.policy import exceptions_file
from compiler_opt.policy.module_match import ModuleIndex
from compiler_opt.policy.scope import Scope

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# Plain clang; the heuristic with the policy's exceptions; the model with them.
PLAIN, HEURISTIC, MODEL = "plain", "heuristic", "model"


class Rule:
    """Goes by file names. `Scope` may still take a module out, once its content is known."""

    def __init__(self, exceptions: "dict[str, Any]", scope: Scope | None) -> None:
        """`exceptions` are the fields of `Exceptions`."""
        self._scope = scope
        self.default = MODEL if exceptions["use_model"] else HEURISTIC
        self._listed: dict[str, str] = {}
        sources: dict[str, str] = {}
        deciders = (PLAIN, HEURISTIC, self.default)
        for list_name, decider in zip(exceptions_file.MODULE_LISTS, deciders, strict=True):
            for name, source in exceptions[list_name].items():
                self._listed.setdefault(name, decider)
                sources.setdefault(name, source)
        self._index = ModuleIndex(sources)
        # Whether all modules get `default`, whatever their names.
        self.is_uniform = not self._listed and not (scope and scope.exclude_files)

    def decider(self, source: str, output: str) -> str:
        if self._scope and self._scope.excludes(source):
            return PLAIN
        return self._listed.get(self._index.find(source, output) or "", self.default)
