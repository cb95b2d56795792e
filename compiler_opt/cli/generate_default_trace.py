"""Compiles a corpus with the heuristic or a policy, and records every decision."""

import collections
import contextlib
import csv
import itertools
import re
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from absl import flags

from compiler_opt import extras
from compiler_opt.build.compile_options import open_corpus
from compiler_opt.build.executor import Executor
from compiler_opt.build.runner import Compiled, Job, Record
from compiler_opt.clang.channel import DECISION, DEFAULT
from compiler_opt.cli import common_flags
from compiler_opt.cli.command import Command
from compiler_opt.cli.terminal import Terminal
from compiler_opt.corpus.corpus import Module
from compiler_opt.errors import UserError
from compiler_opt.link import sizes
from compiler_opt.policy.directory import PolicyDirectory
from compiler_opt.policy.policy import Policy
from compiler_opt.process import atomic

# Upstream keys examples by function for other problems; for inlining there is one key.
_KEY = "default"
_OBJECTS_PER_CALL = 32


def main() -> None:
    command = Command("generate_default_trace", __doc__)
    command.path("data_path", "The corpus.", required=True)
    command.path("policy_path", "A policy directory. Without one, the heuristic decides.")
    command.path("output_path", "The trace to write.")
    command.path("output_performance_path", "A CSV of each module's size without and with it.")
    command.path("keys_file", "A file that receives the example keys.")
    text = "The share of the modules to compile, largest first."
    command.define(flags.DEFINE_float, "sampling_rate", 1, text, lower_bound=0, upper_bound=1)
    command.define(flags.DEFINE_string, "module_filter", None, "A regex for the start of names.")
    command.define(flags.DEFINE_string, "key_filter", None, "A regex for the start of keys.")
    common_flags.define_compiling(command)
    command.run(_run)


def _matcher(options: flags.FlagValues, flag: str) -> Callable[[str], object]:
    try:
        return re.compile(options[flag].value or "").match
    except re.error as error:
        raise flags.Error(f"--{flag}={options[flag].value} is not a regex: {error}") from None


def _choose(modules: list[Module], options: flags.FlagValues) -> list[Module]:
    wanted = _matcher(options, "module_filter")
    matching = sorted((m for m in modules if wanted(m.name)), key=lambda m: -m.bitcode_bytes)
    if not matching:
        raise UserError(f"--module_filter matches no module. Names look like {modules[0].name}.")
    if not (count := int(options.sampling_rate * len(matching))):
        raise UserError(f"--sampling_rate leaves none of the {len(matching)} modules. Raise it.")
    if not _matcher(options, "key_filter")(_KEY):
        raise UserError(f"--key_filter does not match {_KEY}, the only key of inlining traces")
    return matching[:count]


def _sized(
    executor: Executor, results: Iterator[Compiled], wanted: bool = True
) -> Iterator[tuple[Compiled, int]]:
    """Each result with the bytes of its text, if wanted. Many objects share a call of llvm-size."""
    while batch := list(itertools.islice(results, _OBJECTS_PER_CALL if wanted else 1)):
        objects = [each.object for each in batch if each.ok]
        found = iter(
            sizes.of_objects(executor.manager, executor.toolchain, objects) if wanted else ()
        )
        for compiled in batch:
            yield compiled, next(found).text if wanted and compiled.ok else 0


def _columns(compiled: Compiled, names: Sequence[str], reward: float) -> dict[str, np.ndarray]:
    from compiler_opt.export.trace import REWARD

    decisions = compiled.decisions
    features = dict(zip(names, decisions.features.T, strict=True))
    answers = {DEFAULT: decisions.defaults, DECISION: decisions.inlined}
    return {**features, **answers, REWARD: np.full(len(decisions), reward)}


def _run(options: flags.FlagValues) -> None:
    outcomes: collections.Counter[str] = collections.Counter()
    examples = 0
    if options.output_path:
        extras.require("train", "a trace")
    with contextlib.ExitStack() as stack:
        terminal = stack.enter_context(Terminal("generate_default_trace"))
        chosen = common_flags.configure(options, terminal)
        compiling = common_flags.compile_options(options, chosen)
        builder, corpus = stack.enter_context(open_corpus(options.data_path, compiling, terminal))
        executor, names = builder.executor, builder.toolchain.features
        policy = (
            PolicyDirectory(options.policy_path).load(names) if options.policy_path else Policy()
        )
        modules = _choose(corpus.modules, options)
        # Both outputs are opened first, so that a bad path costs no pass over the corpus.
        table = append = None
        if options.output_performance_path:
            partial = stack.enter_context(atomic.new_file(options.output_performance_path))
            stream = stack.enter_context(partial.open("w", errors="surrogateescape"))
            table = csv.writer(stream, lineterminator="\n")
        if options.output_path:
            from compiler_opt.export import trace

            append = stack.enter_context(trace.writer(options.output_path))

        # A module that fails without the policy is not tried with it, so it hangs only once.
        baselines: dict[str, int] = {}
        if options.policy_path:
            terminal.stage("Compiling without the policy")
            results = executor.results([Job(module) for module in modules], terminal)
            for compiled, size in _sized(executor, results):
                if compiled.ok:
                    baselines[compiled.module.name] = size
                else:
                    outcomes[compiled.outcome.value] += 1
                    terminal.failure(compiled)
            modules = [module for module in modules if module.name in baselines]

        terminal.stage("Compiling")
        jobs = [Job.under(policy, module, Record.FEATURES | Record.DEFAULTS) for module in modules]
        for compiled, after in _sized(
            executor, executor.results(jobs, terminal), bool(baselines or table)
        ):
            outcomes[compiled.outcome.value] += 1
            if not compiled.ok:
                terminal.failure(compiled)
            if not compiled.decisions:
                continue
            examples += 1
            before = baselines.get(compiled.module.name, after)
            if table:
                table.writerow([compiled.module.name, _KEY, before, after])
            if append:
                append(_columns(compiled, names, 1 - (after + 0.01) / (before + 0.01)))

        counts = ", ".join(f"{count} {outcome}" for outcome, count in outcomes.most_common())
        if not examples:
            raise UserError(f"no module of {corpus.path} gave a decision: {counts}")
    if options.keys_file:
        atomic.write(options.keys_file, f"{_KEY}\n")
    print(f"Modules: {counts}")
    if options.output_path:
        print(f"Wrote {examples} examples to {options.output_path}")
