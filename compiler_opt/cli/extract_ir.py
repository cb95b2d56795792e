"""Makes a corpus from a build: each object's bitcode before optimization, and its command."""

import contextlib
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from absl import flags

from compiler_opt.cli.command import Command
from compiler_opt.corpus import archive_members
from compiler_opt.corpus.bitcode_files import extract_local_thinlto
from compiler_opt.corpus.embedded import EmbeddedSections
from compiler_opt.corpus.extract import ExtractOptions, extract
from compiler_opt.corpus.outcome import ExtractResult, OnProgress, summarize, tally
from compiler_opt.corpus.user_build import INPUT_TYPES, read_build
from compiler_opt.process.cancellation import CancellationManager

_LOG_LEVELS = ["DEBUG", "INFO", "WARNING", "ERROR"]


def main() -> None:
    command = Command("extract_ir", __doc__)
    command.path("input", "A compile_commands.json or its folder; or what --input_type says.")
    command.define(flags.DEFINE_enum, "input_type", "json", INPUT_TYPES, "What --input is.")
    command.path("output_dir", "The corpus folder.", required=True)
    command.num_workers()
    command.path("obj_base_dir", "Where object paths start: params, bazel_aquery, local ThinLTO.")
    command.define(
        flags.DEFINE_enum, "thinlto_build", None, ["distributed", "local"], "The kind of ThinLTO."
    )
    for name, default, text in [
        ("cmd_filter", None, "Keep only modules with a cc1 argument that holds this regex."),
        ("cmd_section_name", EmbeddedSections.command, "In Mach-O, __LLVM,__cmdline by default."),
        (
            "bitcode_section_name",
            EmbeddedSections.bitcode,
            "In Mach-O, __LLVM,__bitcode by default.",
        ),
        ("llvm_objcopy_path", None, "Reads objects that are not ELF. Found by itself."),
        ("clang_path", None, "Its tools read archives and local ThinLTO. Found by itself."),
    ]:
        command.define(flags.DEFINE_string, name, default, text)
    define_verbosity(command)
    command.run(_run)


def define_verbosity(command: Command) -> None:
    text = "DEBUG prints more, WARNING and ERROR print only errors."
    command.define(flags.DEFINE_enum, "verbosity", "INFO", _LOG_LEVELS, text, case_sensitive=False)


@contextlib.contextmanager
def progress_bar(label: str) -> Iterator[OnProgress]:
    if not sys.stderr.isatty():
        yield lambda done, total: None
        return
    # Importing rich takes about as long as reading a hundred objects.
    import rich.console
    import rich.progress

    with rich.progress.Progress(console=rich.console.Console(stderr=True), transient=True) as bar:
        task = bar.add_task(label, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def print_results(results: list[ExtractResult], corpus: Path, verbosity: str) -> None:
    if verbosity == "DEBUG":
        for result in results:
            print(
                f"{result.subject}: {result.outcome.name} {result.module or result.cause}".strip()
            )
    if verbosity in ("DEBUG", "INFO"):
        print(f"{tally(results)} in {corpus}")
        print(summarize(results))


def _run(options: flags.FlagValues) -> None:
    local = options.thinlto_build == "local"
    if local and options.input:
        raise flags.Error("--thinlto_build=local reads --obj_base_dir, and takes no --input")
    if not local and not options.input:
        raise flags.Error(f"--input is required: {options['input'].help}")
    base, corpus = options.obj_base_dir or Path(), options.output_dir
    with CancellationManager() as manager, progress_bar("Extracting") as progress:
        manager.follow_job_control()
        if local:
            results = extract_local_thinlto(base, corpus, manager, options.clang_path, progress)
        else:
            settings = _settings(options)
            build = read_build(options.input, options.input_type, base)
            if options.input_type != "json":
                build = archive_members.unpack(build, manager, options.clang_path)
            results = extract(build, corpus, manager, options.num_workers, settings, progress)
    print_results(results, corpus, options.verbosity)


def _settings(options: flags.FlagValues) -> ExtractOptions:
    try:
        cmd_filter = re.compile(options.cmd_filter) if options.cmd_filter else None
    except re.error as error:
        raise flags.Error(f"--cmd_filter={options.cmd_filter} is not a regex: {error}") from None
    sections = EmbeddedSections(
        options.cmd_section_name, options.bitcode_section_name, options.llvm_objcopy_path
    )
    return ExtractOptions(sections, cmd_filter, options.thinlto_build == "distributed")
