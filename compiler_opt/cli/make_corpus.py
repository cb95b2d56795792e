"""Makes a corpus from a folder of bitcode files, which all compile with one command."""

import shlex

from absl import flags

from compiler_opt.cli.command import Command
from compiler_opt.cli.extract_ir import define_verbosity, print_results, progress_bar
from compiler_opt.corpus.bitcode_files import make_corpus
from compiler_opt.process.cancellation import CancellationManager


def main() -> None:
    command = Command("make_corpus", __doc__)
    command.path("input_dir", "The folder to search for .bc files.", required=True)
    command.path("output_dir", "The corpus folder.", required=True)
    command.define(
        flags.DEFINE_string,
        "default_args",
        "",
        "Clang's arguments for every module. Without them, -Oz for the bitcode's own target.",
    )
    command.define(flags.DEFINE_string, "clang_path", None, "Tries the command. Found by itself.")
    define_verbosity(command)
    command.run(_run)


def _run(options: flags.FlagValues) -> None:
    try:
        arguments = shlex.split(options.default_args)
    except ValueError as error:
        raise flags.Error(f"--default_args={options.default_args}: {error}") from None
    with CancellationManager() as manager, progress_bar("Copying") as progress:
        results = make_corpus(
            options.input_dir, options.output_dir, manager, arguments, options.clang_path, progress
        )
    print_results(results, options.output_dir, options.verbosity)
