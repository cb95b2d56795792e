"""Compiles a corpus with and without a policy, links both, and reports the sizes."""

import collections
from collections.abc import Mapping, Sequence
from typing import Any

from absl import flags

from compiler_opt.build.compile_options import open_corpus
from compiler_opt.cli import common_flags
from compiler_opt.cli.command import Command
from compiler_opt.cli.terminal import Terminal
from compiler_opt.process import atomic
from compiler_opt.report import memory
from compiler_opt.report.evaluate import Background, evaluate

_PROGRAMS = 50
_EXAMPLES = 5


def main(arguments: Sequence[str] | None = None) -> None:
    command = Command("compiler-opt evaluate", __doc__)
    command.path("data_path", "The corpus.", required=True)
    command.path("policy_path", "The policy directory. Default: the bundled policy.")
    command.path("output_dir", "Receives report.json, report.html and objects/.", required=True)
    common_flags.define_compiling(command)
    command.run(_run, arguments)


def change(before: int, after: int) -> str:
    percent = abs(after - before) / max(before, 1)
    verdict = f"{percent:.2%} {'smaller' if after < before else 'larger'}"
    return f"{before:,} -> {after:,} bytes ({verdict if after != before else 'no change'})"


def print_report(report: dict[str, Any]) -> None:
    def line(label: str, sides: dict[str, Any], key: str) -> None:
        print(f"{label}: {change(sides['baseline'][key], sides['policy'][key])}")

    line(
        "Linked size of the sample" if report["is_sample"] else "Linked size",
        report,
        "linked_bytes",
    )
    if len(report["programs"]) > 1:
        for program in report["programs"][:_PROGRAMS]:
            line(f"  {program['name']}", program, "linked_bytes")
        if (more := len(report["programs"]) - _PROGRAMS) > 0:
            print(f"  and {more:,} more, in report.json")
    if report["baseline"]["object_bytes"]:  # The objects of an LTO build are bitcode.
        line("Object size", report, "object_bytes")
    for text in memory.lines(report):
        print(text)
    outcomes = collections.Counter(module["outcome"] for module in report["modules"])
    print("Modules:", ", ".join(f"{count} {outcome}" for outcome, count in outcomes.most_common()))
    print_left_alone({each["module"]: each["reason"] for each in report["left_alone"]})
    for problem in report["problems"][:_EXAMPLES]:
        print(f"Problem: {problem}.")


def print_left_alone(reasons: Mapping[str, str]) -> None:
    if reasons:
        print(f"Left to plain clang: {len(reasons):,} of the modules.")
    # One example of each reason, and more while there is room.
    firsts = {reason: name for name, reason in reversed(list(reasons.items()))}
    for name in list(dict.fromkeys([*firsts.values(), *reasons]))[:_EXAMPLES]:
        print(f"  {name}: {reasons[name]}")


def _run(options: flags.FlagValues) -> None:
    with Terminal("evaluate") as terminal:
        chosen = common_flags.configure(options, terminal)
        compiling = common_flags.compile_options(options, chosen)
        with open_corpus(options.data_path, compiling, terminal) as (builder, corpus):
            folder = common_flags.policy(options)
            policy, output = folder.load(builder.toolchain.features), options.output_dir
            with atomic.exclusive(output):
                report = evaluate(builder, corpus, policy, output, terminal, Background(folder))
    print_report(report)
    print(f"Report: {options.output_dir / 'report.html'}")
