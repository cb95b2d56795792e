"""What `shrink` gains in a real rebuild through the launcher, and what that costs."""

import json
import math
import re
import shutil
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from buildbot.benchmark import run_time, tables
from buildbot.benchmark.projects import PROJECTS
from buildbot.benchmark.workbench import Workbench
from compiler_opt.corpus.sample_project import SampleProject
from compiler_opt.errors import UserError
from compiler_opt.report.build_lines import cmake_options

# A new helper and its use, a new check, a new member function, and a log line in a large function.
_NINJA_EDITS = (
    (
        "src/ninja.cc",
        r"^int GuessParallelism\(\) \{",
        'int JobsFromEnvironment() {\n  const char* text = getenv("NINJA_JOBS");\n'
        "  return text ? atoi(text) : 0;\n}\n"
        "\\g<0>\n  if (int jobs = JobsFromEnvironment())\n    return jobs;",
    ),
    (
        "src/manifest_parser.cc",
        r"^bool ManifestParser::ParsePool\(string\* err\) \{",
        '\\g<0>\n  if (state_->pools_.size() > 1000)\n    return lexer_.Error("too many pools: "'
        " + std::to_string(state_->pools_.size()), err);",
    ),
    (
        "src/graph.h",
        r"^  bool is_phony\(\) const;",
        "\\g<0>\n  std::vector<std::string> InputPaths() const;",
    ),
    (
        "src/graph.cc",
        r"^bool Edge::is_phony\(\) const \{",
        "vector<string> Edge::InputPaths() const {\n  vector<string> paths;\n"
        "  for (Node* node : inputs_)\n    paths.push_back(node->path());\n"
        "  return paths;\n}\n\\g<0>",
    ),
    (
        "src/build.cc",
        r"^bool Builder::StartEdge\(Edge\* edge, string\* err\) \{",
        "\\g<0>\n  for (const string& path : edge->InputPaths())\n"
        '    EXPLAIN("input %s", path.c_str());',
    ),
)


def shrink(bench: Workbench, seconds: float, names: Sequence[str]) -> Iterator[str]:
    runs = {name: f"shrink-{name}-{seconds:g}s" for name in names}
    results = {
        name: bench.result(run, _shrink, bench, name, run, seconds) for name, run in runs.items()
    }
    rows = [
        [
            name,
            f"{each['plain']:,}",
            f"{each['rebuilt']:,}",
            tables.spread([100 * (1 - each["rebuilt"] / each["plain"])]),
            f"{each['predicted']:,}",
            tables.counts(each["saved_by_kind"]),
            tables.spread([each["build_time_ratio"]]),
        ]
        for name, each in results.items()
    ]
    header = ["Project", "-Oz", "Rebuilt", "% smaller", "Predicted", "Bytes saved by"]
    header += ["Build time, x plain"]
    yield tables.markdown(f"shrink --time_budget={seconds:g}s, then a rebuild", header, rows)

    rows = []
    if "ninja" in runs:
        rebuilt = (PROJECTS["ninja"], bench.folder / "builds" / "ninja-shrunk", runs["ninja"])
        verdict = bench.result(f"{runs['ninja']}-tests", ninja_tests, bench, *rebuilt)
        rows.append(["ninja's unit tests", verdict])
        edited = bench.result(f"{runs['ninja']}-edits", _edited, bench, runs["ninja"])
        kept = edited / (results["ninja"]["plain"] - results["ninja"]["rebuilt"])
        rows.append([f"ninja's gain left after {len(_NINJA_EDITS)} edits, %", f"{100 * kept:.1f}"])
    for name in sorted(runs.keys() & run_time.WORKLOADS.keys()):
        builds = (bench.folder / "builds" / f"{name}-{label}" for label in ("plain", "shrunk"))
        ratio = bench.result(f"{runs[name]}-run-time", run_time.ratio, bench, name, *builds)
        rows.append([f"{name} prints the same; run time, x -Oz", tables.spread([ratio])])
    if rows:
        yield tables.markdown("The rebuilt programs", ["Check", "Result"], rows)


def _through_launcher(
    bench: Workbench, name: str, run: str, label: str = "shrunk", source: Path | None = None
) -> Path:
    options = cmake_options(bench.folder / "runs" / run / "saved_policy")
    return bench.configure(name, bench.fresh("builds", f"{name}-{label}"), options, source).parent


def _shrink(bench: Workbench, name: str, run: str, seconds: float) -> dict[str, Any]:
    output = bench.fresh("runs", run)
    database = bench.configure(name, bench.fresh("builds", f"{name}-plain"))
    PROJECTS[name].build(bench.manager, database.parent, bench.cores)
    arguments = [f"--input={database}", f"--output_dir={output}", f"--time_budget={seconds}"]
    command = bench.command("compiler-opt", "shrink", "--standard_link", *arguments)
    started = time.monotonic()
    bench.manager.run([*command, *bench.compiling_flags()], math.inf)
    taken = time.monotonic() - started
    plain, shrunk = database.parent, _through_launcher(bench, name, run)
    ratio = bench.build_time_ratio(name, plain, shrunk)
    report = json.loads((output / "report.json").read_bytes())
    return {
        "seconds": taken,
        "predicted": report["policy"]["linked_bytes"],
        "saved_by_kind": report["saved_by_kind"],
        "plain": bench.built_size(name, plain),
        "rebuilt": bench.built_size(name, shrunk),
        "build_time_ratio": ratio,
    }


def ninja_tests(bench: Workbench, ninja: SampleProject, build: Path, run: str) -> str:
    """Adds them to a `build` with the policy of `run`. Raises unless they pass."""
    options = ["-DBUILD_TESTING=ON", *cmake_options(bench.folder / "runs" / run / "saved_policy")]
    ninja.configure(bench.manager, bench.source("ninja"), build, bench.toolchain.clang, options)
    ninja.build(bench.manager, build, bench.cores, ["ninja_test"])
    with bench.manager.scratch_folder() as folder:
        return bench.manager.run([build / "ninja_test"], cwd=folder).splitlines()[-1].decode()


def _edited(bench: Workbench, run: str) -> int:
    """The bytes that the policy saves after the edits."""
    source = shutil.copytree(bench.source("ninja"), bench.fresh("sources", "ninja-edited"))
    for name, pattern, replacement in _NINJA_EDITS:
        text, count = re.subn(pattern, replacement, (source / name).read_text(), flags=re.MULTILINE)
        if count != 1:
            raise UserError(f"{source / name} has {count} places like {pattern}, not one")
        (source / name).write_text(text)
    plain = bench.configure("ninja", bench.fresh("builds", "ninja-edited"), (), source).parent
    shrunk = _through_launcher(bench, "ninja", run, "edited-shrunk", source)
    for build in (plain, shrunk):
        bench.timed_build("ninja", build)
    return bench.built_size("ninja", plain) - bench.built_size("ninja", shrunk)
