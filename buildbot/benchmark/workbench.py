"""The benchmark's work folder: sources, builds, corpora, and the results measured so far."""

import json
import math
import shutil
import statistics
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from buildbot.benchmark.projects import PROJECTS
from compiler_opt.build.executor import Executor
from compiler_opt.build.runner import Job
from compiler_opt.clang.toolchain import Toolchain
from compiler_opt.corpus import corpus
from compiler_opt.corpus.description import FILE_NAME
from compiler_opt.corpus.extract import extract
from compiler_opt.corpus.flag_edits import FlagEdits
from compiler_opt.corpus.outcome import summarize
from compiler_opt.corpus.user_build import read_build
from compiler_opt.errors import UserError
from compiler_opt.link import link
from compiler_opt.policy.directory import PolicyDirectory
from compiler_opt.process import atomic
from compiler_opt.process.cancellation import CancellationManager

COMPILE_SECONDS = 600
_PAIRS = 3


class Workbench:
    def __init__(
        self, folder: Path, manager: CancellationManager, toolchain: Toolchain, cores: int
    ) -> None:
        self.folder = folder.absolute()
        self.manager = manager
        self.toolchain = toolchain
        self.cores = cores

    def result(self, name: str, measure: Callable[..., Any], *arguments: Any) -> Any:
        """Measures once. An interrupted benchmark goes on where it stopped."""
        path = self.folder / "results" / f"{name}.json"
        if not path.exists():
            print(f"Measuring {name}", file=sys.stderr)
            atomic.write(path, json.dumps(measure(*arguments), indent=1))
        return json.loads(path.read_bytes())

    def check_setup(self) -> str:
        """Refuses a folder whose results are from another compiler or number of cores."""
        setup = f"clang {self.toolchain.version}, {self.cores} cores"
        if (earlier := self.result("setup", lambda: setup)) != setup:
            raise UserError(f"{self.folder} has results for {earlier}. Use a new --work_dir.")
        return setup

    def extract(self, folder: Path, commands: Mapping[str, list[str]], to: Path) -> None:
        """Makes a corpus of the sources in `folder`, which each have their compile command."""
        entries = [
            {"directory": str(folder), "file": file, "arguments": command}
            for file, command in commands.items()
        ]
        with self.manager.scratch_folder() as scratch:
            (scratch / "compile_commands.json").write_text(json.dumps(entries))
            results = extract(read_build(scratch), to, self.manager, self.cores)
        if not all(each.outcome.gave_module for each in results):
            (to / FILE_NAME).unlink()
            raise UserError(f"not all of {folder} compiles:\n{summarize(results)}")

    def fresh(self, *parts: str) -> Path:
        path = self.folder.joinpath(*parts)
        shutil.rmtree(path, ignore_errors=True)
        return path

    def command(self, script: str, *arguments: object) -> list[str]:
        """One of our console scripts, as a user would run it."""
        return [str(Path(sys.executable).with_name(script)), *map(str, arguments)]

    def compiling_flags(self) -> list[str]:
        return [f"--clang_path={self.toolchain.clang}", f"--num_workers={self.cores}"]

    def source(self, name: str) -> Path:
        PROJECTS[name].fetch(self.manager, self.folder / "sources" / name)
        return self.folder / "sources" / name

    def configure(
        self, name: str, build: Path, options: Sequence[str] = (), source: Path | None = None
    ) -> Path:
        source = source or self.source(name)
        return PROJECTS[name].configure(self.manager, source, build, self.toolchain.clang, options)

    def built(self, name: str) -> Path:
        """The compilation database of a plain build, which is made once."""
        build = self.folder / "builds" / name
        if not (database := build / "project_commands.json").exists():
            database = self.configure(name, build)
        # The build generates some headers.
        PROJECTS[name].build(self.manager, build, self.cores)
        return database

    def timed_build(self, name: str, build: Path) -> float:
        self.manager.run(["ninja", "-C", build, "-t", "clean"])
        started = time.monotonic()
        PROJECTS[name].build(self.manager, build, self.cores)
        return time.monotonic() - started

    def build_time_ratio(self, name: str, plain: Path, shrunk: Path) -> float:
        """The median over pairs of clean builds, in turn, since a machine's speed drifts."""
        return statistics.median(
            self.timed_build(name, shrunk) / self.timed_build(name, plain) for _ in range(_PAIRS)
        )

    def built_size(self, name: str, build: Path) -> int:
        """The linked size of the objects that a real build made of the project's modules."""
        modules = corpus.load(self.corpus([name])).modules
        objects = {}
        for module in modules:
            [path] = build.glob(f"**/{module.name}")
            objects[module.name] = path.read_bytes()
        return link.link(self.manager, self.toolchain, objects).size

    def corpus(self, names: Sequence[str]) -> Path:
        path = self.folder / "corpora" / "+".join(names)
        if (path / FILE_NAME).exists():
            return path
        if len(names) == 1:
            database = self.built(names[0])
            command = self.command("extract_ir", f"--input={database}", f"--output_dir={path}")
        else:
            for name in names:
                shutil.copytree(self.corpus([name]), path / name, dirs_exist_ok=True)
            command = self.command("combine_training_corpus", f"--root_dir={path}")
        self.manager.run(command, math.inf)
        return path

    def sizes(
        self, names: Sequence[str], policy: Path | None = None, flags: Sequence[str] = ()
    ) -> dict[str, int]:
        """Each project's linked size under `policy`, or without the channel."""
        loaded = PolicyDirectory(policy).load(self.toolchain.features) if policy else None
        corpora = {name: corpus.load(self.corpus([name]), FlagEdits(flags)) for name in names}
        sizes = {}
        with Executor(self.manager, self.toolchain, self.cores, COMPILE_SECONDS) as pool:
            started = {
                name: pool.submit(
                    [Job.under(loaded, m) if loaded else Job(m) for m in data.modules]
                )
                for name, data in corpora.items()
            }
            for name, futures in started.items():
                compiles = [future.result() for future in futures]
                for compiled in compiles:
                    if not compiled.ok:
                        raise UserError(f"{name}: {compiled.module.name}: {compiled.problem}")
                objects = {compiled.module.name: compiled.object for compiled in compiles}
                sizes[name] = link.link(self.manager, self.toolchain, objects).size
        return sizes

    def reference(
        self,
        label: str,
        names: Iterable[str],
        policy: Path | None = None,
        flags: Sequence[str] = (),
    ) -> dict[str, int]:
        """`sizes`, measured once."""
        sizes: dict[str, int] = {}
        for name in names:
            sizes |= self.result(f"{label}-{name}", self.sizes, [name], policy, flags)
        return sizes

    def baseline(self, names: Iterable[str]) -> dict[str, int]:
        return self.reference("Oz", names)

    def gains(self, sizes: dict[str, int]) -> dict[str, float]:
        """Percent smaller than -Oz."""
        baseline = self.baseline(sizes)
        return {name: 100 * (1 - size / baseline[name]) for name, size in sizes.items()}
