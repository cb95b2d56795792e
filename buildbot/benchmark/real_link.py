"""`shrink` on a build's own link, then a rebuild through the launcher, measured on the image."""

import json
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from buildbot.benchmark import tables
from buildbot.benchmark.workbench import Workbench
from compiler_opt.corpus.sample_project import SampleProject
from compiler_opt.errors import UserError
from compiler_opt.link import sizes
from compiler_opt.report.build_lines import cmake_options

HEADER = ("-Oz", "Rebuilt", "Predicted", "% smaller", "Bytes saved by", "Runs alike")

Check = Callable[[Workbench, Path], bytes]
"""Runs an image and returns what it printed."""


def shrink_and_rebuild(
    bench: Workbench, project: SampleProject, image: str, run: str, seconds: float, check: Check
) -> dict[str, Any]:
    """`image` is the program's path in the build. `run` names the folders that this writes."""
    source = bench.folder / "sources" / project.name
    project.fetch(bench.manager, source)

    def build(kind: str, options: Sequence[str] = ()) -> Path:
        folder = bench.fresh("builds", f"{run}-{kind}")
        database = project.configure(bench.manager, source, folder, bench.toolchain.clang, options)
        project.build(bench.manager, folder, bench.cores)
        return database

    plain = build("plain")
    # Before the long run, so that a missing emulator costs no time.
    expected = check(bench, plain.parent / image)
    output = bench.fresh("runs", run)
    arguments = [f"--input={plain}", f"--link_target={image}", f"--output_dir={output}"]
    command = bench.command("compiler-opt", "shrink", *arguments, f"--time_budget={seconds}")
    bench.manager.run([*command, *bench.compiling_flags()], math.inf)
    report = json.loads((output / "report.json").read_bytes())
    shrunk = build("shrunk", cmake_options(output / "saved_policy"))

    images = [plain.parent / image, shrunk.parent / image]
    before, after = sizes.measure(bench.manager, bench.toolchain, images)
    if (measured := report["baseline"]["linked_bytes"]) != before.total:
        raise UserError(
            f"{images[0]} has {before.total:,} bytes, but shrink measured {measured:,}. "
            f"See which link it used in {output / 'report.html'}."
        )
    return {
        "plain": before.total,
        "rebuilt": after.total,
        "predicted": report["policy"]["linked_bytes"],
        "saved_by_kind": report["saved_by_kind"],
        "runs_alike": check(bench, images[1]) == expected,
    }


def cells(result: dict[str, Any]) -> list[str]:
    """A result of `shrink_and_rebuild`, under `HEADER`."""
    return [
        *(f"{result[key]:,}" for key in ("plain", "rebuilt", "predicted")),
        tables.spread([100 * (1 - result["rebuilt"] / result["plain"])]),
        tables.counts(result["saved_by_kind"]),
        "yes" if result["runs_alike"] else "NO",
    ]
