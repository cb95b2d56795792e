"""Builds the program with each size flag that it lacks, and ranks what they save.

It builds in a scratch folder. Nothing is applied, and your build is not changed.
"""

import tempfile
from collections.abc import Sequence
from pathlib import Path

from absl import flags

from compiler_opt.advice import text
from compiler_opt.advice.advise import advise
from compiler_opt.build import user_corpus
from compiler_opt.build.compile_options import open_corpus
from compiler_opt.cli import build_flags, common_flags
from compiler_opt.cli.command import Command
from compiler_opt.cli.terminal import Terminal


def main(arguments: Sequence[str] | None = None) -> None:
    command = Command("compiler-opt advise", __doc__)
    build_flags.define(command)
    common_flags.define_clang(command)
    command.num_workers()
    common_flags.define_time_budget(command, default="as long as all the flags take")
    command.run(_run, arguments)


def _run(options: flags.FlagValues) -> None:
    given, budget = build_flags.read(options), common_flags.budget(options, bounded_otherwise=True)
    with Terminal("advise") as terminal, tempfile.TemporaryDirectory() as scratch:
        terminal.count_down(budget)
        chosen = common_flags.configure(options, terminal)
        compiling, folder = common_flags.local_options(options, chosen), Path(scratch, "corpus")
        extracted = user_corpus.write(given, given.read(), folder, compiling, terminal)
        with open_corpus(folder, compiling, terminal) as (builder, corpus):
            advice = advise(builder, corpus, extracted, budget, terminal)
    print(text.table(advice))
    if any(program.uses_standard_link for program in corpus.programs):
        print("Flags for the link were not tried on the modules that the standard link measures.")
