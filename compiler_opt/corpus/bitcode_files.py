"""Makes a corpus of bitcode files that come without commands, so that all share one."""

import re
from collections.abc import Sequence
from pathlib import Path

from compiler_opt.clang import tools
from compiler_opt.clang.side_outputs import without_side_outputs
from compiler_opt.corpus import limits
from compiler_opt.corpus.description import Description
from compiler_opt.corpus.outcome import ExtractOutcome, ExtractResult, NoModule, OnProgress
from compiler_opt.corpus.staging import STAGING_FOLDER, Staging, modules_of, staged
from compiler_opt.corpus.user_build import files_under
from compiler_opt.errors import UserError
from compiler_opt.link.formats import BITCODE
from compiler_opt.process.cancellation import CancellationManager, ProcessFailed

_INDEX = ".thinlto.bc"
_IMPORTED = ".3.import.bc"


def make_corpus(
    folder: Path,
    corpus: Path,
    manager: CancellationManager,
    arguments: Sequence[str] = (),
    clang_path: str | None = None,
    progress: OnProgress = lambda done, total: None,
) -> list[ExtractResult]:
    """Copies every `.bc` file. Without `arguments`, the command is read off the bitcode."""
    names = [name for name in _stems(folder, ".bc", corpus) if not name.endswith(".thinlto")]
    if not names:
        raise UserError(f"{folder} holds no .bc files. For objects, use extract_ir.")
    with staged(corpus) as staging:
        results = _copy(folder, names, {".bc": ".bc"}, staging, progress)
        modules = modules_of(results, folder)
        clang = tools.find("clang", clang_path)
        sample, text = _sample([folder / f"{name}.bc" for name in modules], clang, manager)
        command = list(arguments) or _command_for(text)
        if not {"-c", "-cc1"} & set(command):
            command.insert(0, "-c")
        _try_command(clang, command, sample, manager)
        staging.publish(Description(modules, global_command_override=command))
    return results


def extract_local_thinlto(
    folder: Path,
    corpus: Path,
    manager: CancellationManager,
    clang_path: str | None = None,
    progress: OnProgress = lambda done, total: None,
) -> list[ExtractResult]:
    """Copies the modules and indices that lld saved during a ThinLTO link."""
    names = _stems(folder, _IMPORTED, corpus)
    if not names:
        raise UserError(
            f"{folder} holds no *{_IMPORTED} files. Check --obj_base_dir, and link with "
            "-Wl,--save-temps=import -Wl,--thinlto-emit-index-files."
        )
    with staged(corpus) as staging:
        results = _copy(folder, names, {_IMPORTED: ".bc", _INDEX: _INDEX}, staging, progress)
        modules = modules_of(results, folder)
        paths = [folder / (name + _IMPORTED) for name in modules]
        _, text = _sample(paths, tools.find("clang", clang_path), manager)
        staging.publish(Description(modules, True, _command_for(text)))
    return results


def _stems(folder: Path, suffix: str, corpus: Path) -> list[str]:
    """The files' relative paths without `suffix`, leaving out what an earlier run wrote."""
    top, written = folder.resolve(), corpus.resolve()
    if top.is_relative_to(written):
        written /= STAGING_FOLDER
    paths = files_under(folder, suffix)
    limits.check_count(len(paths), folder)
    return [path.removesuffix(suffix) for path in paths if written not in (top / path).parents]


def _copy(
    folder: Path, names: list[str], suffixes: dict[str, str], staging: Staging, progress: OnProgress
) -> list[ExtractResult]:
    """`suffixes` maps the ending of each of a module's files to its ending in the corpus."""
    results = []
    for name in names:
        subject = name + next(iter(suffixes))
        try:
            files = {new: _read_bitcode(folder / (name + old)) for old, new in suffixes.items()}
        except NoModule as failure:
            results.append(ExtractResult(subject, failure.outcome, failure.cause))
        else:
            staging.add(name, files)
            results.append(ExtractResult(subject, ExtractOutcome.COPIED, module=name))
        progress(len(results), len(names))
    return results


def _read_bitcode(path: Path) -> bytes:
    try:
        content = path.read_bytes()
    except OSError as error:
        outcome = (
            ExtractOutcome.NO_INDEX if path.name.endswith(_INDEX) else ExtractOutcome.UNREADABLE
        )
        raise NoModule(outcome, f"{path}: {error.strerror}") from None
    if not content.startswith(BITCODE):
        raise NoModule(ExtractOutcome.NOT_BITCODE)
    return content


def _sample(paths: list[Path], clang: Path, manager: CancellationManager) -> tuple[Path, str]:
    """The smallest module with a function that clang may optimize, and its text."""
    disassembler = tools.find("llvm-dis", beside=clang)
    for path in sorted(paths, key=lambda path: path.stat().st_size):
        try:
            text = manager.run([disassembler, path.absolute(), "-o", "-"]).decode(errors="replace")
        except ProcessFailed as error:
            raise UserError(
                f"{path} is damaged, or newer than {clang} (see --clang_path): {error}"
            ) from None
        if re.search(
            r"^; Function Attrs:(?!.* optnone\b).*\ndefine |^[^;\n]*\ndefine ", text, re.M
        ):
            return path, text
    raise UserError(
        f"neither {paths[0]} nor any other module has a function that clang may optimize. "
        "Compile with -Oz -Xclang -disable-llvm-passes rather than -O0."
    )


def _command_for(text: str) -> list[str]:
    """Driver arguments that compile for size, for the module's own target and relocation model."""
    command = ["-c", "-Oz", "-ffunction-sections", "-fdata-sections"]
    if triple := re.search(r'^target triple = "(.+)"', text, re.M):
        command.append(f"--target={triple[1]}")
    if '!"PIE Level"' in text:
        return [*command, "-fPIE"]
    return [*command, "-fPIC" if '!"PIC Level"' in text else "-fno-pic"]


def _try_command(
    clang: Path, command: list[str], sample: Path, manager: CancellationManager
) -> None:
    if any("{" in argument for argument in command):
        return  # It has placeholders, which only the loader fills in.
    with manager.scratch_folder() as folder:
        files: list[str | Path] = ["-x", "ir", sample.absolute(), "-o", folder / "sample.o"]
        try:
            manager.run([clang, *without_side_outputs(command), *files])
        except ProcessFailed as error:
            raise UserError(
                f"{sample} does not compile with `{' '.join(command)}`. "
                f"Give other --default_args.\n{error}"
            ) from None
