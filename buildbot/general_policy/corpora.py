"""Makes a package's corpus."""

import re
import shlex
import zlib
from pathlib import Path

from buildbot.benchmark.workbench import Workbench
from buildbot.general_policy.packages import APT_PACKAGES, Package
from compiler_opt.corpus.description import FILE_NAME
from compiler_opt.corpus.sample_project import COMPILE_FLAGS, SampleProject
from compiler_opt.errors import UserError

_TEST_FILE = re.compile(r"test|bench|fuzz", re.IGNORECASE)


def files_of(package: Package, source: Path, most: int | None = None) -> list[str]:
    """With `most`, a sample that is the same in every run."""
    found = {path for glob in package.files.split() for path in source.glob(glob)}
    names = [str(each.relative_to(source)) for each in found if not _TEST_FILE.search(each.name)]
    return sorted(sorted(names, key=lambda name: zlib.crc32(name.encode()))[:most])


def make(
    bench: Workbench, package: Package, name: str, most_modules: int | None = None, level: str = ""
) -> str:
    """Makes the bench's corpus `name`, unless it is there already. Returns that name."""
    corpus, source = bench.folder / "corpora" / name, bench.folder / "sources" / package.name
    if not (corpus / FILE_NAME).exists():
        SampleProject(package.name, package.source, ()).fetch(bench.manager, source)
        flags = shlex.split(f"{COMPILE_FLAGS} {level} -w -I. {package.platform} {package.flags}")
        commands = {
            file: [str(bench.toolchain.clang), *flags, "-c", file, "-o", f"{file}.o"]
            for file in files_of(package, source, most_modules)
        }
        try:
            bench.extract(source, commands, corpus)
        except UserError as error:
            raise UserError(f"{error}\n  Check that these are installed: {APT_PACKAGES}") from None
    return name
