"""Whether the channel, development mode and release mode agree, and what release mode costs."""

import dataclasses
import math
import resource
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from buildbot.benchmark import tables
from buildbot.benchmark.workbench import Workbench
from compiler_opt.build.runner import CompilationRunner, Job
from compiler_opt.clang.toolchain import ToolPaths, discover
from compiler_opt.corpus.corpus import load
from compiler_opt.corpus.flag_edits import FlagEdits
from compiler_opt.corpus.sample_project import COMPILE_FLAGS
from compiler_opt.errors import UserError
from compiler_opt.policy.directory import PolicyDirectory

_PROJECT = "leveldb"
_RELEASE = ("-mllvm", "-enable-ml-inliner=release")
_BUILD_CLANG = Path(__file__).parents[1] / "build_clang.sh"
_TRAINING_SECONDS = 40
_REPEATS = 2


def modes(bench: Workbench) -> Iterator[str]:
    rows = []
    for trainer in ("train_bc", "train_locally"):
        result = bench.result(f"modes-{trainer}", _compare, bench, trainer)
        counts = (f"{result[key]} of {result['modules']}" for key in ("identical", "changed"))
        rows.append([trainer, *counts, f"{result['time_ratio']:.3f}"])
    header = [
        "Policy",
        "Identical in all three",
        "Differ from -Oz",
        "Release build time, x heuristic",
    ]
    yield tables.markdown(f"The three modes on {_PROJECT}", header, rows)


def _train(bench: Workbench, trainer: str) -> Path:
    root, data = bench.fresh("runs", f"modes-{trainer}"), bench.corpus([_PROJECT])
    more = [f"--time_budget={_TRAINING_SECONDS}", *bench.compiling_flags()]
    if trainer == "train_bc":
        tracing = [f"--data_path={data}", f"--output_path={root / 'trace'}", *more[1:]]
        bench.manager.run(bench.command("generate_default_trace", *tracing), math.inf)
        data, more = root / "trace", []
    command = bench.command(trainer, f"--data_path={data}", f"--root_dir={root}", *more)
    bench.manager.run(command, math.inf)
    return root / "saved_policy"


def _compare(bench: Workbench, trainer: str) -> dict[str, Any]:
    policy = _train(bench, trainer)
    development, release = (
        bench.folder / "compilers" / mode for mode in ("development", "release")
    )
    if not development.exists():
        bench.manager.run([_BUILD_CLANG, "development", development], math.inf)
    bench.manager.run([_BUILD_CLANG, "release", release, policy], math.inf)
    loaded = PolicyDirectory(policy).load(bench.toolchain.features)

    def objects(clang: Path, with_policy: bool, flags: tuple[str, ...] = ()) -> list[bytes]:
        runner = CompilationRunner(bench.manager, discover(bench.manager, ToolPaths(str(clang))))
        modules = load(bench.corpus([_PROJECT]), FlagEdits(flags)).modules
        results = [runner.compile(Job.under(loaded, m) if with_policy else Job(m)) for m in modules]
        if problem := next((result.problem for result in results if not result.ok), None):
            raise UserError(f"{clang}: {problem}")
        return [result.object for result in results]

    built = zip(
        objects(bench.toolchain.clang, False),
        objects(bench.toolchain.clang, True),
        objects(development / "bin/clang", True),
        objects(release / "bin/clang", False, _RELEASE),
        strict=True,
    )
    verdicts = [(len(set(ours)) == 1, plain != ours[0]) for plain, *ours in built]
    identical, changed = map(sum, zip(*verdicts, strict=True))
    ratio = _time_ratio(bench, release / "bin/clang")
    return {
        "modules": len(verdicts),
        "identical": identical,
        "changed": changed,
        "time_ratio": ratio,
    }


def _time_ratio(bench: Workbench, clang: Path) -> float:
    """CPU time of a build from source, with the model over without it, by the same compiler."""
    own = Workbench(
        bench.folder, bench.manager, dataclasses.replace(bench.toolchain, clang=clang), bench.cores
    )
    seconds: dict[tuple[str, ...], list[float]] = {(): [], _RELEASE: []}
    for flags in [*seconds] * _REPEATS:
        build = bench.folder / "builds" / f"release-{bool(flags)}"
        own.configure(_PROJECT, build, [f"-DCMAKE_CXX_FLAGS={COMPILE_FLAGS} {' '.join(flags)}"])
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        own.timed_build(_PROJECT, build)
        seconds[flags].append(sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before)
    return min(seconds[_RELEASE]) / min(seconds[()])
