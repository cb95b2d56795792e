"""The one decision rule. The launcher and every command that measures a policy ask here."""

from compiler_opt.clang.channel import Advisor
from compiler_opt.clang.driver_command import language_of
from compiler_opt.policy import overrides
from compiler_opt.policy.choices import NO_CHOICES, Choices
from compiler_opt.policy.exceptions import Exceptions
from compiler_opt.policy.model import HEURISTIC, Model
from compiler_opt.policy.module_match import ModuleIndex
from compiler_opt.policy.scope import Scope

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# Who decides in a module: plain clang; the heuristic with the exceptions; the model with them.
PLAIN, BY_HEURISTIC, BY_MODEL = "plain", "heuristic", "model"


class Rule:
    """What a policy comes to in one module. It is small, since it travels with each compile.

    Attributes:
        model: answers at every site that `sites` lacks.
        scope: if given, plain clang compiles a module that turns out to be outside it.
    """

    def __init__(
        self,
        model: Model = HEURISTIC,
        sites: overrides.Overrides | None = None,
        scope: Scope | None = None,
    ) -> None:
        self.model = model
        self.sites = sites or {}
        self.scope = scope

    def advisor(self, names: list[str], by_model: Advisor | None = None) -> Advisor:
        """A caller that asks the model itself gives its answers as `by_model`."""
        advise = by_model or self.model.advisor(names)
        return overrides.overridden(advise, names, self.sites) if self.sites else advise


class Policy:
    """A model, the exceptions to it, and where they may act. The default is clang's own inliner.

    Attributes:
        scope: None acts in every module. That is for modules that have been checked before.
        rules: what each decider comes to. Plain clang has no rule.
        default: who decides in a module that the exceptions do not list.
        is_uniform: whether that holds for all modules, whatever their names.
    """

    def __init__(
        self,
        model: Model = HEURISTIC,
        exceptions: Exceptions | None = None,
        scope: Scope | None = None,
    ) -> None:
        self.model = model
        self.exceptions = exceptions = exceptions or Exceptions()
        self.scope = scope
        self.rules = {
            BY_MODEL: Rule(model, exceptions.sites, scope),
            BY_HEURISTIC: Rule(HEURISTIC, exceptions.sites, scope),
        }
        self.default = BY_MODEL if exceptions.use_model else BY_HEURISTIC
        # A module that is in two lists follows the later one.
        lists = (
            (self.default, exceptions.model_modules),
            (BY_HEURISTIC, exceptions.heuristic_modules),
            (PLAIN, exceptions.plain_modules),
        )
        self._deciders = {name: decider for decider, modules in lists for name in modules}
        self._index = ModuleIndex({n: s for _, each in lists[::-1] for n, s in each.items()})
        self.is_uniform = not (
            self._deciders
            or exceptions.languages
            or (scope and (scope.exclude_files or scope.languages))
        )

    def decider(self, source: str, output: str) -> str:
        """Goes by file names. The scope may still take a module out, once its content is known."""
        if self.scope and (self.scope.excludes(source) or self.scope.is_untried_on(source)):
            return PLAIN
        decider = self._deciders.get(self.listed_name(source, output), self.default)
        if decider == PLAIN or not (languages := self.exceptions.languages):
            return decider
        if not (own := languages.get(language_of(source))):
            return PLAIN
        return BY_MODEL if own[0] else BY_HEURISTIC

    def listed_name(self, source: str, output: str) -> str:
        """The name under which the exceptions know a module, or ""."""
        return self._index.find(source, output) or ""

    def choices(self, source: str, output: str) -> Choices:
        """For a module that is not left to plain clang."""
        stored = self.exceptions
        if not stored.has_choices:
            return NO_CHOICES
        if own := stored.languages.get(language_of(source)):
            return Choices(own[1], all_or_none=True)
        name = self.listed_name(source, output)
        numbers = sorted(set(map(int, stored.pass_numbers.get(name, "").split())))
        skips, digest = stored.skips if numbers else {}, stored.code_digests.get(name, "")
        return Choices(stored.options.get(name, ()), skips, stored.orders, numbers, digest)

    def with_exceptions(self, **fields: "Any") -> "Policy":
        return Policy(self.model, self.exceptions.replace(**fields), self.scope)
