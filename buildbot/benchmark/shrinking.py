"""What `shrink` gains in a real rebuild through the launcher, and what that costs."""

import re
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from buildbot.benchmark import real_link, run_time, tables
from buildbot.benchmark.projects import PROJECTS
from buildbot.benchmark.training import Plan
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


def shrink(bench: Workbench, plan: Plan, names: Sequence[str]) -> Iterator[str]:
    rows = [[name, *real_link.cells(_results(bench, plan, name))] for name in names]
    title = plan.title("shrink by the standard link, then a rebuild")
    yield tables.markdown(title, ["Project", *real_link.HEADER], rows)


def speed(bench: Workbench, plan: Plan, names: Sequence[str]) -> Iterator[str]:
    """Of the first seed's policies: what they cost, and whether the programs still work."""
    rows = []
    for name in names:
        result, run = _results(bench, plan, name)[0], _run_name(plan, name, plan.seeds[0])
        builds = bench.built(name).parent, bench.folder / "builds" / f"{name}-{run}"
        ratio = bench.result(f"{run}-build-time", bench.build_time_ratio, name, *builds)
        rows.append([f"{name}: a clean build's time, x plain", tables.spread([ratio])])
        if name in run_time.WORKLOADS:
            ratio = bench.result(f"{run}-run-time", run_time.ratio, bench, name, *builds)
            rows.append([f"{name} prints the same; run time, x -Oz", tables.spread([ratio])])
        if name == "ninja":
            tested = (PROJECTS[name], builds[1], run)
            rows.append(
                ["ninja's tests", bench.result(f"{run}-tests", ninja_tests, bench, *tested)]
            )
            edited = bench.result(f"{run}-edits", _edited, bench, run)
            kept = 100 * edited / (result["plain"] - result["rebuilt"])
            rows.append([f"ninja's gain left after {len(_NINJA_EDITS)} edits, %", f"{kept:.1f}"])
    yield tables.markdown("The rebuilt programs", ["Check", "Result"], rows)


def _run_name(plan: Plan, name: str, seed: int) -> str:
    return f"shrink-{name}-{plan.seconds:g}s-seed{seed}"


def _results(bench: Workbench, plan: Plan, name: str) -> list[dict[str, Any]]:
    runs = {_run_name(plan, name, seed): seed for seed in plan.seeds}
    return [bench.result(r, _shrink, bench, name, r, plan.seconds, s) for r, s in runs.items()]


def _through_launcher(
    bench: Workbench, name: str, run: str, label: str, source: Path | None = None
) -> Path:
    options = cmake_options(bench.folder / "runs" / run / "saved_policy")
    return bench.configure(name, bench.fresh("builds", f"{name}-{label}"), options, source).parent


def _shrink(bench: Workbench, name: str, run: str, seconds: float, seed: int) -> dict[str, Any]:
    database = bench.built(name)
    report = real_link.run_shrink(bench, database, run, seconds, seed, "--standard_link")
    shrunk = _through_launcher(bench, name, run, run)
    PROJECTS[name].build(bench.manager, shrunk, bench.cores)
    return {
        "predicted": report["policy"]["linked_bytes"],
        "saved_by_kind": report["saved_by_kind"],
        "plain": bench.built_size(name, database.parent),
        "rebuilt": bench.built_size(name, shrunk),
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
