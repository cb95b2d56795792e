"""The policy's part in an LTO link. The user's own lld runs it, with the channel open inside."""

import os
import sys

from compiler_opt.clang import channel, ir_dump, response_file
from compiler_opt.clang.driver_command import DriverCommand
from compiler_opt.launcher import attempt, compiler, messages
from compiler_opt.launcher.advice import Advice
from compiler_opt.launcher.step import Retry, Step
from compiler_opt.link import lto_options
from compiler_opt.link.lto_options import Options, Unsupported
from compiler_opt.policy import files
from compiler_opt.policy.choices import NO_CHOICES
from compiler_opt.policy.policy import BY_MODEL, PLAIN

# Added to the dump folder's name: where the distributor lists its warnings and lld's files.
WARNINGS, TEMPORARY_FILES = ".warnings", ".temporary"
_FIRST_LLD_WITH_WHOLE_FEATURES = 21


class Linking(Step):
    """lld's pipeline for full LTO never opens the channel, so there it gets another. That one
    would replace ThinLTO's too, so a link starts over if it turns out to have ThinLTO modules.

    ThinLTO's threads would share the channel. Its modules are therefore compiled in processes of
    their own where those give the same result, and else one after the other.
    """

    def __init__(
        self,
        policy: str,
        advice: Advice,
        words: list[str],
        command: DriverCommand,
        has_bitcode: bool,
    ) -> None:
        """`advice` is that of the link, and `policy` the directory that the user named."""
        self._policy = policy
        self._advice = advice
        self._direct = command.is_linker
        self._output = command.named_output or "a.out"
        self.digest = advice.digest
        self.active = False
        try:
            if not (words := _linker_words(words, command)):
                return  # The driver will say what is wrong.
            if not (version := compiler.lld_version(words[0])):
                name = os.path.basename(words[0])
                raise Unsupported(f"its linker is {name}; ld.lld would allow it")
            self._options = Options(words[1:])
        except Unsupported as cause:
            if not isinstance(cause, lto_options.NothingToDecide) and has_bitcode:
                self._warn(str(cause))
            return
        self.active = True
        self._old_lld = version < _FIRST_LLD_WITH_WHOLE_FEATURES
        self.with_default = not (self._old_lld and advice.policy.exceptions.use_model)
        self.llvm_options = channel.late_stop(words)
        merged = name_in_policy(ir_dump.MERGED, self._output)
        self._of_merged = advice.choices(ir_dump.MERGED, merged, words).replace(code_digest="")
        self._use_pipeline("" if self._options.thin else self._options.pipeline(type_tests=False))
        self._clang = os.path.join(os.path.dirname(os.path.realpath(words[0])), "clang")
        self._distribute = (
            version >= lto_options.FIRST_LLD_TO_DISTRIBUTE
            and self._options.distributable
            # Only a compile of its own can give a module its choices.
            and (self._options.jobs > 1 or advice.policy.exceptions.has_choices)
            and os.access(self._clang, os.X_OK)
        )
        # Our pipeline is tried once at most, and never in a link that has ThinLTO modules.
        self._may_try_pipeline = not self._pipeline

    def _use_pipeline(self, pipeline: str) -> None:
        """The merged module gets its choices only where it goes through ours."""
        self._pipeline = pipeline
        self.choices = (
            self._of_merged if pipeline and not self._options.has_partitions else NO_CHOICES
        )

    def flags(self, channel_base: str, dump_folder: str) -> list[str]:
        flags = super().flags(channel_base, dump_folder)
        if self._pipeline:
            flags += [f"--lto-newpm-passes={self._pipeline}", "--thinlto-jobs=1"]
        elif self._distribute:
            arguments = [os.path.abspath(sys.argv[0]), "--distribute", self._policy]
            arguments += [str(self._options.jobs), dump_folder, self._clang]
            flags += [f"--thinlto-distributor={sys.executable}"]
            flags += [f"--thinlto-remote-compiler={self._clang}"]
            flags += [f"--thinlto-distributor-arg={a}" for a in arguments + self._options.cc1()]
        else:
            flags += ["--thinlto-jobs=1"]
        return flags if self._direct else [word for flag in flags for word in ("-Xlinker", flag)]

    def advisor(self, dumped: list[ir_dump.ModuleInfo], names: list[str]) -> channel.Advisor:
        thin = [module for module in dumped if module.name != ir_dump.MERGED]
        if thin:
            self._may_try_pipeline = False
        if thin and self._pipeline:
            self._use_pipeline("")
            raise Retry
        module = (thin or dumped)[0]
        self._note_undecided([each for each in dumped if each is not module])
        decider = decider_in_link(self._advice, module, self._output)
        if not thin and decider == PLAIN:
            self._use_pipeline("")
            name = name_in_policy(module.name, self._output)
            if self._advice.policy.decider(module.source, name) != PLAIN and (
                reason := self._advice.scope.protection(module, asks_in_hot_code=True)
            ):
                self._warn(reason)
            raise Retry
        if not thin and module.has_type_tests and self._pipeline != self._options.pipeline(True):
            self._use_pipeline(self._options.pipeline(type_tests=True))
            raise Retry
        if decider != BY_MODEL and not self.with_default:
            self._warn(f"lld 21 or newer is needed to leave {module.source} to the heuristic")
            raise self.leave()
        return self._advice.advisor(channel.true_names(names, self._old_lld), decider)

    def after_failure(self) -> bool:
        """Inside lld, the same compiles give their diagnostics in lld's own way."""
        was_distributed = self._distribute and not self._pipeline
        self._distribute = False
        return was_distributed

    def after_success(self, dump_folder: str) -> None:
        if os.path.exists(dump_folder + TEMPORARY_FILES):
            self._may_try_pipeline = False  # The distributor ran, so there are ThinLTO modules.
        self._note_undecided(ir_dump.take(dump_folder, self.choices.at_os))
        messages.pass_on(dump_folder + WARNINGS)

    def clean_up(self, dump_folder: str) -> None:
        """lld removes these itself, unless a signal ends it."""
        listed = files.read(*os.path.split(dump_folder + TEMPORARY_FILES))
        for path in filter(os.path.isfile, (listed or b"").split(b"\0")):
            os.unlink(path)

    def _note_undecided(self, dumped: list[ir_dump.ModuleInfo]) -> None:
        """These went through lld's own pipeline for full LTO."""
        for module in dumped:
            if not module.level or decider_in_link(self._advice, module, self._output) == PLAIN:
                continue
            if self._may_try_pipeline:
                # The command says -flto=thin, but its inputs are for full LTO.
                self._may_try_pipeline = False
                self._use_pipeline(self._options.pipeline(module.has_type_tests))
                raise Retry
            self._warn("it mixes ThinLTO with full LTO", "the full-LTO part of ")

    def _warn(self, cause: str, part: str = "") -> None:
        where = f"inside {part}the link of {self._output}"
        messages.warn_once(f"the policy does not decide {where}: {cause}.")


def name_in_policy(module: str, output: str) -> str:
    """As `lto_split` names it. lld calls an archive's member "lib/libz.a(crc32.o at 1234)"."""
    output = os.path.basename(output)
    archive, _, member = module.rpartition(" at ")[0].rpartition("(")
    parts = [f"{output}.lto.o" if module == ir_dump.MERGED else module]
    return "/".join([output, *map(os.path.basename, [archive, member] if archive else parts)])


def decider_in_link(advice: Advice, module: ir_dump.ModuleInfo, output: str) -> str:
    decider = advice.policy.decider(module.source, name_in_policy(module.name, output))
    admitted = decider != PLAIN and advice.admits(module, None, asks_in_hot_code=True)
    return decider if admitted else PLAIN


def _linker_words(words: list[str], command: DriverCommand) -> list[str]:
    """The linker and its arguments. Empty if the command is faulty. Raises `Unsupported`."""
    if command.is_linker:
        return [compiler.locate(command), *command.arguments]
    said = attempt.run(command.with_flags(words, ["-###"]), capture_all=True)
    jobs = [line for line in os.fsdecode(said.printed).splitlines() if line.startswith(" ")]
    if said.status or not jobs:
        return []
    linker, *arguments = response_file.split(jobs[-1])
    if not jobs[-1].startswith(' "'):
        raise Unsupported(f"{command.compiler} runs its linker, not clang")
    try:
        return [linker, *response_file.expand(arguments, ".")] if os.path.isfile(linker) else []
    except ValueError:
        return []
