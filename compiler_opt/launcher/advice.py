"""A policy directory as the launcher applies it: with warnings, and without loading NumPy."""

import os

from compiler_opt.clang.channel import DEFAULT, Advisor
from compiler_opt.clang.ir_dump import ModuleInfo
from compiler_opt.errors import UserError
from compiler_opt.launcher import attempt, messages
from compiler_opt.policy import files
from compiler_opt.policy.choices import Choices
from compiler_opt.policy.directory import PolicyDirectory
from compiler_opt.policy.integer_network import CLOSE_MARGIN
from compiler_opt.policy.policy import Policy, Rule
from compiler_opt.policy.scope import Scope

# Change this when the same files would give other answers, so that caches start afresh.
_RULES = b"3"


class _QuickModel:
    """Runs the network in integers, and loads the real model only where that does not tell."""

    inputs = ()

    def __init__(self, directory: PolicyDirectory) -> None:
        self._directory = directory
        self.digest = directory.model_digest()

    def advisor(self, names: list[str]) -> Advisor:
        features = [name for name in names if name != DEFAULT]  # It comes last, if at all.
        network = self._directory.integer_network()
        if not network or not set(network.inputs) <= set(features):
            return self._load(features)
        self._require_unchanged()
        margin_at = network.margin_of(features)
        model: Advisor | None = None

        def advise(observation: bytes) -> bool:
            nonlocal model
            if abs(margin := margin_at(observation)) > CLOSE_MARGIN:
                return margin > 0
            model = model or self._load(features)
            return model(observation)

        return advise

    def _load(self, features: list[str]) -> Advisor:
        # NumPy would start a thread per core, in each of the build's parallel jobs.
        os.environ["OPENBLAS_NUM_THREADS"] = "1"
        model = self._directory.load(features).model
        self._require_unchanged()
        return model.advisor(features)

    def _require_unchanged(self) -> None:
        if self._directory.model_digest() != self.digest:
            raise UserError(f"{self._directory} changed during the compile. Build again.")


class Advice:
    """Attributes:
    digest: stands for all that the answers depend on, so that caches tell policies apart.
    """

    def __init__(self, directory: PolicyDirectory, scope: Scope | None = None) -> None:
        """A link's policy takes the `scope` of the directory that holds it."""
        if not os.path.isabs(directory) and not os.path.exists(directory):
            raise UserError(
                f"there is no policy {directory} in {os.getcwd()}, where the compiler runs.\n"
                "  Give --policy_path an absolute path, such as $PWD/saved_policy."
            )
        self._directory = directory
        model = _QuickModel(directory)
        exceptions, stored = directory.exceptions_and_scope()
        self.scope = scope or stored
        self.policy = Policy(model, exceptions, self.scope)
        reach = os.fsencode(repr(vars(self.scope) | {"folder": ""}))
        self.digest = files.digest(_RULES, model.digest, directory.digest_of_exceptions(), reach)

    def admits(
        self, module: ModuleInfo, level: str | None, asks_in_hot_code: bool, for_lto: bool = False
    ) -> bool:
        """Whether the module's content lets the policy act. Tells the user of any mismatch."""
        if mismatch := self.scope.mismatch(module, level, for_lto):
            self.warn_of(mismatch)
            return False
        if module.clang and self.scope.clang and module.clang != self.scope.clang:
            messages.warn_once(
                f"{self._directory} was made with clang {self.scope.clang}, not {module.clang}. It "
                "still applies, but its figures do not. Run shrink again."
            )
        return not self.scope.protection(module, asks_in_hot_code)

    def choices(self, source: str, output: str, words: list[str]) -> Choices:
        """For a module that the command `words` generates code for."""
        choices = self.policy.choices(source, output).for_command(words)
        return choices if attempt.can_capture(2, words) else choices.replace(skips={})

    def warn_of(self, mismatch: str) -> None:
        text = f"{self._directory}: {mismatch}"
        if self._directory.is_bundled:
            text = mismatch.replace("the policy", "the bundled policy")
        remedy = "If the build has changed, run shrink again."
        if self.scope.is_general:
            remedy = "compiler-opt shrink makes a policy for any build."
        messages.warn_once(f"{text}, so such code is compiled without it. {remedy}")

    def advisor(self, names: list[str], decider: str) -> Advisor:
        """A module that must stay plain, but shares the channel, gets the heuristic's answers."""
        return self.policy.rules.get(decider, Rule()).advisor(names)
