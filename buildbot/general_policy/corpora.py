"""Makes a package's corpus."""

import json
import re
import shlex
import zlib
from pathlib import Path

from buildbot.benchmark.workbench import Workbench
from buildbot.general_policy.packages import APT_PACKAGES, Package
from compiler_opt.corpus.description import FILE_NAME
from compiler_opt.corpus.extract import extract
from compiler_opt.corpus.outcome import summarize
from compiler_opt.corpus.sample_project import COMPILE_FLAGS, SampleProject
from compiler_opt.corpus.user_build import read_build
from compiler_opt.errors import UserError

_TEST_FILE = re.compile(r"test|bench|fuzz", re.IGNORECASE)


def files_of(package: Package, source: Path, most: int | None = None) -> list[str]:
    """With `most`, a sample that is the same in every run."""
    found = {path for glob in package.files.split() for path in source.glob(glob)}
    names = [str(each.relative_to(source)) for each in found if not _TEST_FILE.search(each.name)]
    return sorted(sorted(names, key=lambda name: zlib.crc32(name.encode()))[:most])


def command(package: Package, clang: Path, file: str) -> list[str]:
    """To run in the package's folder."""
    flags = shlex.split(f"{COMPILE_FLAGS} -w -I. {package.platform} {package.flags}")
    return [str(clang), *flags, "-c", file, "-o", f"{file}.o"]


def make(bench: Workbench, package: Package, corpus: Path, most_modules: int | None = None) -> None:
    """Does nothing if it is there already."""
    if (corpus / FILE_NAME).exists():
        return
    source = bench.folder / "sources" / package.name
    SampleProject(package.name, package.source, ()).fetch(bench.manager, source)
    entries = [
        {
            "directory": str(source),
            "file": f,
            "arguments": command(package, bench.toolchain.clang, f),
        }
        for f in files_of(package, source, most_modules)
    ]
    with bench.manager.scratch_folder() as folder:
        (folder / "compile_commands.json").write_text(json.dumps(entries))
        results = extract(read_build(folder), corpus, bench.manager, bench.cores)
    if not all(each.outcome.gave_module for each in results):
        (corpus / FILE_NAME).unlink()
        raise UserError(
            f"{package.name} does not compile:\n{summarize(results)}\n"
            f"  Check that these are installed: {APT_PACKAGES}"
        )
