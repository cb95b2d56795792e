"""The policy's part in a command's compiles."""

import os

from compiler_opt.clang import channel, ir_dump
from compiler_opt.clang.driver_command import DriverCommand, implied_object
from compiler_opt.launcher import compiler, messages
from compiler_opt.launcher.advice import Advice
from compiler_opt.launcher.step import Retry, Step
from compiler_opt.policy import files
from compiler_opt.policy.policy import BY_HEURISTIC, BY_MODEL, PLAIN


def _makes_bitcode(command: DriverCommand) -> bool:
    return bool(command.lto) or any(word.startswith("-emit-llvm") for word in command.arguments)


class Compilation(Step):
    def __init__(self, advice: Advice, command: DriverCommand, back_end: bool = False) -> None:
        """`back_end` says that this is a part of a ThinLTO link, whose -O flag is the link's."""
        self._advice = advice
        self._command = command
        overridden = back_end or "CCC_OVERRIDE_OPTIONS" in os.environ
        self._level = None if overridden else command.level
        deciders = [self._decider(source) for source in command.code_sources]
        self.digest = files.digest(advice.digest, " ".join(deciders).encode())
        self.active = any(each != PLAIN for each in deciders) and self._level != "-O0"
        other = advice.scope.other_level(self._level) if self._level else ""
        if self.active and (other := other or advice.scope.other_link(bool(command.lto))):
            advice.warn_of(other)
            self.active = False
        self._several = len(deciders) > 1
        self.with_default = self._old_clang = False
        is_general = advice.scope.is_general
        if self.active and (self._several or is_general or deciders != [BY_MODEL]):
            self._old_clang = compiler.default_overwrites_feature(command)
            # A module may turn out to need the heuristic's answers.
            self.with_default = not self._old_clang or BY_MODEL not in deciders
            if not self.with_default and set(deciders) != {BY_MODEL}:
                self._give_up()
        self._cold_only = channel.cold_callers_only(command.arguments)
        stops_late = (self.with_default or back_end) and not is_general
        late_stop = channel.late_stop(command.arguments) if stops_late else []
        self.llvm_options = late_stop + self._cold_only
        # Options hold for a whole command, and mean little before an LTO link.
        if self.active and advice.policy.exceptions.has_choices and not _makes_bitcode(command):
            each = [
                advice.choices(*self._names(s), command.arguments) for s in command.code_sources
            ]
            self.needs_own_commands = self._several and any(each)
            if not self._several:
                has_object = command.compiles_to_object or command.arguments[0] == "-cc1"
                self.choices = each[0] if has_object else each[0].replace(code_digest="")

    def flags(self, channel_base: str, dump_folder: str) -> list[str]:
        flags = super().flags(channel_base, dump_folder)
        if self._command.arguments[0] == "-cc1":
            return flags
        # The driver refuses a plain -mllvm beside -fembed-bitcode, and hands it to the assembler.
        return [argument for flag in flags for argument in ("-Xclang", flag)]

    def advisor(self, dumped: list[ir_dump.ModuleInfo], names: list[str]) -> channel.Advisor:
        module = dumped[0]
        decider = self._decider(module.source if self._several else self._command.code_sources[0])
        if decider != PLAIN and not self._advice.admits(
            module, self._level, not self._cold_only, bool(self._command.lto)
        ):
            decider = PLAIN
        if decider == PLAIN and not self._several:
            raise self.leave()
        if decider == BY_MODEL and self._advice.scope.prefers_heuristic(module):
            decider = BY_HEURISTIC
            if not self.with_default and not self._several:
                self.with_default = True
                raise Retry
        if decider != BY_MODEL and not self.with_default:
            self._give_up()
            raise self.leave()
        return self._advice.advisor(channel.true_names(names, self._old_clang), decider)

    def _decider(self, source: str) -> str:
        return self._advice.policy.decider(*self._names(source))

    def _names(self, source: str) -> tuple[str, str]:
        command = self._command
        names_it = command.compiles_to_object or command.arguments[0] == "-cc1"
        output = (names_it and command.named_output) or implied_object(source)
        return os.path.abspath(source), os.path.abspath(output)

    def _give_up(self) -> None:
        self.active = False
        messages.warn(
            f"{self._command.compiler} cannot leave only some of a command's sources to the "
            f"heuristic, so {' '.join(self._command.code_sources)} are compiled without the "
            "policy. Compile each by itself, or use clang 21 or newer."
        )
