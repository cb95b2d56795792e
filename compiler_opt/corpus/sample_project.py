"""Real projects from Debian's source packages, for the demo and the benchmark to build."""

import dataclasses
import json
import math
from collections.abc import Sequence
from pathlib import Path

from compiler_opt.clang import tools
from compiler_opt.process import atomic
from compiler_opt.process.cancellation import CancellationManager

COMPILE_FLAGS = "-Oz -fPIC -ffunction-sections -fdata-sections"
LINK_FLAGS = "-fuse-ld=lld -Wl,--gc-sections -Wl,--icf=safe"


@dataclasses.dataclass(frozen=True)
class SampleProject:
    name: str
    # As apt names it, with the version that Debian 12 has.
    package: str
    # The CMake targets that make up the project.
    targets: tuple[str, ...]
    options: tuple[str, ...] = ()
    # Where its CMakeLists.txt is.
    folder: str = "."
    # Files that the package lacks, as pairs of name and text.
    additions: tuple[tuple[str, str], ...] = ()
    compile_flags: str = COMPILE_FLAGS
    link_flags: str = LINK_FLAGS

    def fetch(self, manager: CancellationManager, source: Path) -> None:
        """Unpacks it as `source`, unless that is there already."""
        if source.exists():
            return
        with manager.scratch_folder() as downloads, atomic.new_directory(source) as partial:
            script = Path(__file__).with_name("debian_source.sh")
            manager.run(["bash", script, downloads, self.package], math.inf)
            [description] = downloads.glob("*.dsc")
            partial.rmdir()  # dpkg-source makes it.
            manager.run(["dpkg-source", "--no-copy", "-x", description, partial], math.inf)
            for name, text in self.additions:
                (partial / name).parent.mkdir(parents=True, exist_ok=True)
                (partial / name).write_text(text)

    def configure(
        self,
        manager: CancellationManager,
        source: Path,
        build: Path,
        clang: Path,
        options: Sequence[str] = (),
    ) -> Path:
        """Returns a compilation database of the project's targets alone."""
        settings = {
            "C_COMPILER": clang,
            "CXX_COMPILER": tools.find("clang++", beside=clang),
            "C_FLAGS": self.compile_flags,
            "CXX_FLAGS": self.compile_flags,
            "EXE_LINKER_FLAGS": self.link_flags,
            "BUILD_TYPE": "None",
            "EXPORT_COMPILE_COMMANDS": "ON",
        }
        definitions = [f"-DCMAKE_{name}={value}" for name, value in settings.items()]
        command = ["cmake", "-G", "Ninja", "-S", str(source / self.folder), "-B", str(build)]
        manager.run([*command, *definitions, *self.options, *options], math.inf)
        entries = [
            entry
            for entry in json.loads((build / "compile_commands.json").read_bytes())
            if any(f"/{target}.dir/" in entry["command"] for target in self.targets)
        ]
        database = build / "project_commands.json"
        database.write_text(json.dumps(entries))
        return database

    def build(
        self, manager: CancellationManager, build: Path, jobs: int, more: Sequence[str] = ()
    ) -> None:
        command = ["ninja", "-C", str(build), f"-j{jobs}", *self.targets, *more]
        with manager.start(command, math.inf):
            pass


NINJA = SampleProject(
    "ninja",
    "ninja-build=1.11.1-2~deb12u1",
    ("ninja", "libninja", "libninja-re2c"),
    ("-DBUILD_TESTING=OFF",),
)
