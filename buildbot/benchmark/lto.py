"""What `shrink` gains in LTO builds, on the real link."""

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path

from buildbot.benchmark import projects, real_link, shrinking, tables
from buildbot.benchmark.workbench import Workbench
from compiler_opt.corpus.sample_project import COMPILE_FLAGS

_FLAGS = {"thin": "-flto=thin", "full": "-flto"}
BUILDS = tuple(f"{name}-{kind}" for name in ("ninja", "lua") for kind in _FLAGS)


def _run_lua(bench: Workbench, image: Path) -> bytes:
    return bench.manager.run([image, "-e", projects.LUA_SCRIPT])


def _run_ninja(bench: Workbench, image: Path) -> bytes:
    """Lists the targets of its own build."""
    commands = bench.manager.run([image, "-t", "targets", "all"], cwd=image.parent)
    return commands.replace(bytes(image.parent), b"")


def lto(bench: Workbench, seconds: float, builds: Sequence[str]) -> Iterator[str]:
    rows = []
    for build in builds:
        name, kind = build.split("-")
        flags = f"{COMPILE_FLAGS} {_FLAGS[kind]}"
        project = dataclasses.replace(projects.PROJECTS[name], compile_flags=flags)
        run = f"lto-{build}-{seconds:g}s"
        check = _run_ninja if name == "ninja" else _run_lua
        result = bench.result(
            run, real_link.shrink_and_rebuild, bench, project, name, run, seconds, check
        )
        plain, shrunk = (bench.folder / "builds" / f"{run}-{each}" for each in ("plain", "shrunk"))
        ratio = bench.result(f"{run}-time", bench.build_time_ratio, name, plain, shrunk)
        if name == "ninja":
            bench.result(f"{run}-tests", shrinking.ninja_tests, bench, project, shrunk, run)
        rows.append([name, _FLAGS[kind], *real_link.cells([result]), tables.spread([ratio])])
    header = ["Project", "LTO", *real_link.HEADER, "Build time, x plain"]
    title = f"LTO builds: shrink --time_budget={seconds:g}s, then a rebuild"
    yield tables.markdown(title, header, rows)
