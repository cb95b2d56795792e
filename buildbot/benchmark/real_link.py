"""`shrink` on a build's own link, then a rebuild through the launcher, measured on the image."""

import collections
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from buildbot.benchmark import tables, usage
from buildbot.benchmark.workbench import Workbench
from compiler_opt.corpus.sample_project import SampleProject
from compiler_opt.errors import UserError
from compiler_opt.link import sizes
from compiler_opt.report.build_lines import cmake_options

HEADER = ("-Oz", "Rebuilt", "Predicted", "% smaller", "Bytes saved by", "Runs alike")

# Seconds between two looks at the memory, which would slow the run.
_RARELY = 60

Check = Callable[[Workbench, Path], bytes]
"""Runs an image and returns what it printed."""


def run_shrink(
    bench: Workbench, database: Path, run: str, seconds: float, seed: int, *more: str
) -> dict[str, Any]:
    """Its report. What it prints goes to a log beside its output."""
    output = bench.fresh("runs", run)
    arguments = [f"--input={database}", f"--output_dir={output}", f"--time_budget={seconds}"]
    arguments += [f"--seed={seed}", *bench.compiling_flags(), *more]
    command = bench.command("compiler-opt", "shrink", *arguments)
    log = output.with_name(f"{run}.log")
    usage.watch_with_log(bench.manager, command, bench.cores, log, interval=_RARELY)
    return json.loads((output / "report.json").read_bytes())


def shrink_and_rebuild(
    bench: Workbench,
    project: SampleProject,
    image: str,
    run: str,
    seconds: float,
    check: Check,
    seed: int = 0,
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
    report = run_shrink(bench, plain, run, seconds, seed, f"--link_target={image}")
    output = bench.folder / "runs" / run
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


def cells(results: Sequence[dict[str, Any]]) -> list[str]:
    """Results like those of `shrink_and_rebuild`, one for each seed, under `HEADER`."""
    by_kind = sum(
        (collections.Counter(each["saved_by_kind"]) for each in results), collections.Counter[str]()
    )
    alike = [each["runs_alike"] for each in results if "runs_alike" in each]
    return [
        f"{results[0]['plain']:,}",
        *(tables.spread([each[key] for each in results], 0) for key in ("rebuilt", "predicted")),
        tables.spread([100 * (1 - each["rebuilt"] / each["plain"]) for each in results]),
        tables.counts({kind: size // len(results) for kind, size in by_kind.items()}),
        ("yes" if all(alike) else "NO") if alike else "",
    ]
