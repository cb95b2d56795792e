"""Compiles one module under one policy."""

import contextlib
import dataclasses
import enum
import functools
import marshal
import math
import shlex
import sys
import tempfile
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from compiler_opt.build import back_end, inliner_modes
from compiler_opt.clang import channel, ir_dump, passes, remarks, size_options
from compiler_opt.clang.toolchain import Toolchain, llvm_options
from compiler_opt.corpus import limits
from compiler_opt.corpus.corpus import Module, own_level
from compiler_opt.errors import UserError
from compiler_opt.link.image import symbol_id
from compiler_opt.policy.choices import MAX_RUNS, NO_CHOICES, Choices
from compiler_opt.policy.model import Heuristic
from compiler_opt.policy.policy import Policy, Rule
from compiler_opt.process.cancellation import CancellationManager, ProcessFailed, TimedOut


class Outcome(enum.Enum):
    COMPILED = "compiled"
    NO_DECISIONS = "no decisions"
    LEFT_ALONE = "left alone"
    FAILED = "failed"
    TIMED_OUT = "timed out"


class Record(enum.Flag):
    """What to keep of clang's questions, beyond the answers. Each costs a little compile time."""

    NOTHING = 0
    FEATURES = enum.auto()
    DEFAULTS = enum.auto()
    SYMBOLS = enum.auto()


FOR_CREDIT = Record.FEATURES | Record.SYMBOLS


def rule_for(policy: Policy, module: Module) -> Rule | None:
    """None if plain clang is to compile the module."""
    if policy.is_uniform:
        return policy.rules[policy.default]  # This spares reading the module's files.
    return policy.rules.get(policy.decider(module.source, module.name))


@dataclasses.dataclass(frozen=True)
class Job:
    module: Module
    # None compiles without the channel, exactly as the user's build does.
    rule: Rule | None = None
    record: Record = Record.NOTHING
    # Seconds; the manager's timeout holds too.
    timeout: float = math.inf
    # The compile fails if clang asks more often than this.
    max_decisions: float = math.inf
    # Why there is no rule, if there would be one otherwise.
    left_alone: str = ""
    choices: Choices = NO_CHOICES
    # That of a similar compile, packed. It gives a better guess at the numbers of the skips.
    listing: bytes = b""
    # Whether those numbers are known to be right, so that clang need not list its passes.
    trusts_numbers: bool = False
    # Whether the object is to be the bitcode that the middle end leaves.
    emits_bitcode: bool = False
    # Such bitcode, to generate the code from. `listing` must then be that of its own compile.
    optimized: bytes = b""

    @classmethod
    def under(cls, policy: Policy, module: Module, record: Record = Record.NOTHING) -> "Job":
        if rule := rule_for(policy, module):
            has_choices = policy.exceptions.has_choices
            choices = policy.choices(module.source, module.name) if has_choices else NO_CHOICES
            return cls(module, rule, record, choices=choices)
        reason = "the policy lists it so"
        if policy.scope and policy.scope.excludes(module.source):
            reason = "it matches --exclude_files"
        elif policy.scope and policy.scope.is_untried_on(module.source):
            reason = "the policy was not trained on such code"
        elif policy.exceptions.languages and not policy.listed_name(module.source, module.name):
            reason = "its source's name does not show it to be C or C++"
        return cls(module, left_alone=reason)


def _empty(dtype: type) -> np.ndarray:
    return np.zeros(0, dtype)


@dataclasses.dataclass(frozen=True)
class Decisions:
    """One row per question. What was not recorded is empty."""

    features: np.ndarray
    inlined: np.ndarray = dataclasses.field(default_factory=lambda: _empty(bool))
    # What the model, or the heuristic, said before the exceptions.
    by_model: np.ndarray = dataclasses.field(default_factory=lambda: _empty(bool))
    defaults: np.ndarray = dataclasses.field(default_factory=lambda: _empty(bool))
    callers: np.ndarray = dataclasses.field(default_factory=lambda: _empty(np.int64))
    callees: np.ndarray = dataclasses.field(default_factory=lambda: _empty(np.int64))

    def __len__(self) -> int:
        return len(self.inlined)


@dataclasses.dataclass(frozen=True)
class Compiled:
    module: Module
    outcome: Outcome
    decisions: Decisions
    object: bytes = b""
    seconds: float = 0
    # For a failure: clang's message and a command that reproduces it.
    problem: str = ""
    # Why plain clang compiled it, if the outcome is LEFT_ALONE.
    left_alone: str = ""
    # The triple and the -O level, if the job had a scope and the module is inside it.
    target: str = ""
    level: str = ""
    # If the job had a scope and a policy may make choices in the module: the functions in it.
    functions: tuple[str, ...] = ()
    # With the right numbers.
    choices: Choices = NO_CHOICES
    # Of its passes, packed, if it has skips.
    listing: bytes = b""
    # The work in whole compiles. Clang runs until the numbers are right; `seconds` are of one run.
    runs: float = 1

    @property
    def ok(self) -> bool:
        return self.outcome in (Outcome.COMPILED, Outcome.NO_DECISIONS, Outcome.LEFT_ALONE)


@dataclasses.dataclass(frozen=True)
class Debugging:
    print_commands: bool = False
    # Where to keep each compile's object and remarks.
    keep_in: Path | None = None


class CompilationRunner:
    def __init__(
        self, manager: CancellationManager, toolchain: Toolchain, debugging: Debugging | None = None
    ) -> None:
        self._debugging = debugging or Debugging()
        self.manager = manager
        self.toolchain = toolchain
        self._no_decisions = Decisions(np.zeros((0, len(toolchain.features)), np.int32))

    @functools.cached_property
    def _known(self) -> set[str]:
        """A policy may have options that only a newer clang has."""
        return llvm_options(self.manager, self.toolchain.clang)

    def compile(self, job: Job) -> Compiled:
        """A module's failure is an outcome. Only cancellation and an unfit policy raise."""
        listing: passes.Listing = {}
        if job.listing and not job.trusts_numbers:
            listing = marshal.loads(zlib.decompress(job.listing))
            job = dataclasses.replace(job, choices=job.choices.corrected(listing))
        if job.optimized:
            return self._generate_code(job, listing)
        for runs in range(1, MAX_RUNS + 1):
            log = inliner_modes.DecisionLog()
            compiled = self._compile_once(job, log)
            if not compiled.choices.skips or job.trusts_numbers:
                return dataclasses.replace(compiled, listing=job.listing)
            if (corrected := compiled.choices.corrected(log.listing)) is compiled.choices:
                packed = zlib.compress(marshal.dumps(log.listing), 1)
                return dataclasses.replace(compiled, listing=packed, runs=runs)
            job = dataclasses.replace(job, choices=corrected)
        problem = "the passes to skip kept moving"
        return Compiled(job.module, Outcome.FAILED, self._no_decisions, problem=problem, runs=runs)

    def _generate_code(self, job: Job, listing: passes.Listing) -> Compiled:
        started, timeout = self.manager.clock(), min(job.timeout, self.manager.timeout)
        arguments = job.module.arguments()
        command: list[str | Path] = [*self.toolchain.launcher, self.toolchain.clang, *arguments]
        choices = job.choices.for_command(arguments)
        try:
            content = back_end.run(self.manager, command, job.optimized, choices, listing, timeout)
        except (ProcessFailed, FileNotFoundError) as failure:
            return Compiled(job.module, Outcome.FAILED, self._no_decisions, problem=str(failure))
        made = (job.module, Outcome.COMPILED, self._no_decisions, content)
        seconds = (self.manager.clock() - started) / back_end.SHARE
        return Compiled(*made, seconds, choices=choices, runs=back_end.SHARE)

    def _compile_once(self, job: Job, log: inliner_modes.DecisionLog) -> Compiled:
        started = self.manager.clock()
        try:
            command: list[str | Path] = [*self.toolchain.launcher, self.toolchain.clang]
            limits.check_module(job.module.bitcode_bytes)
            arguments = job.module.arguments()
        except (UserError, OSError) as error:
            return Compiled(job.module, Outcome.FAILED, self._no_decisions, problem=str(error))
        level, scope = own_level(arguments), job.rule.scope if job.rule else None
        if scope and level and level != "-O0" and (why := scope.other_level(level)):
            return self._leave_alone(job, why)
        cold_only = channel.cold_callers_only(arguments) if job.rule else []
        command += [*arguments, *channel.mllvm(cold_only)]
        if job.emits_bitcode:
            command = back_end.left_out(command)
        if self._debugging.print_commands:
            print(shlex.join(map(str, command)), file=sys.stderr)
        for_lto = "-emit-llvm-bc" in arguments
        choices = NO_CHOICES if for_lto else job.choices.for_command(arguments)
        if unknown := [o for o in choices.options if size_options.name_of(o) not in self._known]:
            choices = choices.without(" ".join(unknown))
        job = dataclasses.replace(job, choices=choices)
        dumped: list[ir_dump.ModuleInfo] = []

        def other_compile() -> Compiled | None:
            """The one that counts instead, now that the module's content is known."""
            if not (job.rule and scope and dumped):
                return None
            mismatch = scope.mismatch(dumped[0], level, for_lto)
            if reason := mismatch or scope.protection(dumped[0], not cold_only):
                return self._leave_alone(job, reason)
            if scope.prefers_heuristic(dumped[0]) and not isinstance(job.rule.model, Heuristic):
                return self.compile(dataclasses.replace(job, rule=Rule(scope=scope)))
            return None

        try:
            with self._work_folder() as folder:
                more = channel.mllvm(ir_dump.options(str(folder / "dump"))) if scope else []
                try:
                    output: list[str | Path] = ["-o", folder / "module.o"]
                    decisions = self._run(job, [*command, *more, *output], folder, log)
                finally:
                    dumped = ir_dump.take(str(folder / "dump"), choices.at_os)
                content = (folder / "module.o").read_bytes()
        except (ProcessFailed, FileNotFoundError) as failure:
            is_heuristic = job.rule and isinstance(job.rule.model, Heuristic) and not job.rule.sites
            if other := other_compile():
                return other
            if is_heuristic and scope and not choices and "[-Werror" in str(failure):
                # Bitcode lacks the pragma that turns this warning off in the source.
                return self._leave_alone(job, "its warnings cannot be told from a policy's")
            outcome = Outcome.TIMED_OUT if isinstance(failure, TimedOut) else Outcome.FAILED
            problem = f"{failure}\nTo reproduce: {_reproducer(command, log.answers)}"
            seconds = self.manager.clock() - started
            return Compiled(job.module, outcome, self._no_decisions, b"", seconds, problem)
        if other := other_compile():
            return other
        outcome = Outcome.COMPILED if decisions or not job.rule else Outcome.NO_DECISIONS
        outcome = Outcome.LEFT_ALONE if job.left_alone else outcome
        seconds = self.manager.clock() - started
        compiled = Compiled(
            job.module, outcome, decisions, content, seconds, "", job.left_alone, choices=choices
        )
        if not dumped:
            return compiled
        symbols = [] if cold_only else dumped[0].functions
        return dataclasses.replace(
            compiled,
            target=dumped[0].target,
            level=level or dumped[0].level,
            functions=tuple(symbols),
        )

    def _leave_alone(self, job: Job, reason: str) -> Compiled:
        return self.compile(Job(job.module, timeout=job.timeout, left_alone=reason))

    def _work_folder(self) -> contextlib.AbstractContextManager[Path]:
        if not (parent := self._debugging.keep_in):
            return self.manager.scratch_folder()
        parent.mkdir(parents=True, exist_ok=True)
        return contextlib.nullcontext(Path(tempfile.mkdtemp(dir=parent.absolute())))

    def _run(
        self, job: Job, command: list[str | Path], folder: Path, log: inliner_modes.DecisionLog
    ) -> Decisions:
        timeout = min(job.timeout, self.manager.timeout)
        if job.rule is None:
            self.manager.run([*command, "-w"], timeout)
            return self._no_decisions
        remark_file = folder / "remarks.yaml"
        if Record.SYMBOLS in job.record:
            command += remarks.flags(remark_file, cc1="-cc1" in command)
        wanted = (Record.FEATURES in job.record, Record.DEFAULTS in job.record)
        want_listing = bool(job.choices.skips) and not job.trusts_numbers
        request = inliner_modes.Request(
            command,
            folder,
            timeout,
            job.max_decisions,
            job.rule,
            *wanted,
            job.choices,
            want_listing,
        )
        inliner_modes.run(self.manager, self.toolchain, request, log)
        if not log.answers:
            return dataclasses.replace(self._no_decisions)  # `OptimizedBitcode` goes by identity.

        inlined = np.array(log.answers)
        recorded = {"inlined": inlined, "by_model": np.array(log.by_model or inlined)}
        if request.want_features:
            recorded["features"] = log.features.astype(np.int32)
        if request.want_defaults:
            recorded["defaults"] = log.defaults != 0
        if Record.SYMBOLS in job.record:
            recorded["callers"], recorded["callees"] = _symbols(remark_file, log.observations)
        return dataclasses.replace(self._no_decisions, **recorded)


def _symbols(remark_file: Path, observations: Sequence[bytes]) -> np.ndarray:
    try:
        with remark_file.open("rb") as stream:
            pairs = remarks.call_sites(stream, observations)
    except ValueError as error:
        raise ProcessFailed(str(error)) from None
    ids = {symbol: symbol_id(symbol) for symbol in {symbol for pair in pairs for symbol in pair}}
    return np.array([(ids[caller], ids[callee]) for caller, callee in pairs]).T


def _reproducer(command: list[str | Path], answers: list[bool]) -> str:
    """A shell command that repeats the compile, with the same answers from a file."""
    plain = shlex.join([*map(str, command), "-o", "/dev/null"])
    if not answers:
        return plain
    # Clang spins when the answers run out, so zeros follow them without end.
    bits = np.packbits(answers).tobytes().hex()
    script = (
        "import sys, struct; "
        f"bits = [b >> i & 1 for b in bytes.fromhex('{bits}') for i in range(7, -1, -1)]; "
        "sys.stdout.buffer.write(struct.pack('%dq' % len(bits), *bits))"
    )
    options = " ".join(channel.mllvm(channel.options("$d/c", with_default=False)))
    return (
        f'd=$(mktemp -d); ln -s /dev/stdin $d/c.in; python3 -c "{script}" '
        f"| cat - /dev/zero | {plain} {options}"
    )
