"""Makes one corpus of the corpora in a folder's subfolders. Each stays a program of its own."""

from absl import flags

from compiler_opt.cli.command import Command
from compiler_opt.cli.extract_ir import define_verbosity
from compiler_opt.corpus.combine import combine


def main() -> None:
    command = Command("combine_training_corpus", __doc__)
    command.path("root_dir", "The folder whose subfolders are corpora.", required=True)
    define_verbosity(command)
    command.run(_run)


def _run(options: flags.FlagValues) -> None:
    counts = combine(options.root_dir)
    if options.verbosity in ("DEBUG", "INFO"):
        print(f"{sum(counts.values())} modules in {options.root_dir}")
        for name, count in counts.items():
            print(f"  {count} from {name}")
