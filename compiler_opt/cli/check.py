"""Fails if a build, as it is today, does not get its policy's gain. This is the gate for CI.

It compiles the sources again in a scratch folder, with and without the policy, and compares the
build's objects with those. Build first, and give the link flags that shrink was given.
"""

import math
import sys
from collections.abc import Callable, Iterator, Sequence

from absl import flags

from compiler_opt.check import Verdict, check
from compiler_opt.cli import build_flags, common_flags
from compiler_opt.cli.command import Command
from compiler_opt.cli.evaluate import change
from compiler_opt.cli.terminal import Terminal
from compiler_opt.process import atomic
from compiler_opt.report import memory

_EXAMPLES = 3
# Markdown takes any of these as plain text after a backslash.
_ESCAPES = {ord(each): f"\\{each}" for each in "\\`*_[]<>|#&~@!$"} | {ord("\n"): " "}


def main(arguments: Sequence[str] | None = None) -> None:
    command = Command("compiler-opt check", __doc__)
    build_flags.define(command)
    command.path("policy_path", "The policy that the build uses. Default: the bundled policy.")
    text = "Fail if the policy saves less than this percent of a plain build."
    command.define(flags.DEFINE_float, "min_gain", 0, text, lower_bound=0, upper_bound=100)
    command.path("summary_path", "Write a short summary in Markdown here, for a pull request.")
    common_flags.define_compiling(command)
    command.run(_run, arguments)


def _run(options: flags.FlagValues) -> None:
    if math.isnan(options.min_gain):
        raise flags.Error("--min_gain is not a number")
    given, policy = build_flags.read(options), common_flags.policy(options)
    with Terminal("check") as terminal:
        chosen = common_flags.configure(options, terminal)
        compiling = common_flags.compile_options(options, chosen)
        verdict = check(given, policy, options.min_gain, compiling, terminal)
    outcome = "failed" if verdict.faults else "passed"
    if options.summary_path:
        items = (f"- {line}\n" for line in _lines(verdict, lambda text: text.translate(_ESCAPES)))
        summary = f"### compiler-opt check {outcome}\n\n{''.join(items)}"
        atomic.write(options.summary_path, summary.encode(errors="backslashreplace"))
    print(*_lines(verdict, str), f"The check {outcome}.", sep="\n")
    if verdict.faults:
        sys.exit(1)


def _lines(verdict: Verdict, escape: Callable[[str], str]) -> Iterator[str]:
    if report := verdict.report:
        sizes = (report[side]["linked_bytes"] for side in ("baseline", "policy"))
        yield f"Linked size of today's sources, plain and with the policy: {change(*sizes)}"
        yield from map(escape, memory.lines(dict(report)))
    for fault in verdict.faults:
        files = ", ".join(fault.files[:_EXAMPLES])
        if (more := len(fault.files) - _EXAMPLES) > 0:
            files += f" and {more:,} more"
        yield escape(f"Failed: {fault.text}" + (f" ({files})" if files else ""))
