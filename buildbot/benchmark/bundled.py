"""What the bundled policy saves in a real build, and what it adds to the build's time."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from buildbot.benchmark import tables
from buildbot.benchmark.workbench import Workbench
from compiler_opt.policy.directory import PolicyDirectory
from compiler_opt.report.build_lines import cmake_options


def bundled(bench: Workbench, names: Sequence[str]) -> Iterator[str]:
    policy, rows = PolicyDirectory.bundled(), []
    digest = (policy.model_digest()[:4] + policy.digest_of_exceptions()[:4]).hex()
    for name in names:
        plain, ours, ratio = bench.result(f"bundled-{digest}-{name}", _measure, bench, name)
        figures = (tables.spread([each]) for each in (100 * (1 - ours / plain), ratio))
        rows.append([name, f"{plain:,}", f"{ours:,}", *figures])
    header = ["Project", "-Oz", "Bundled policy", "% smaller", "Build time, x plain"]
    yield tables.markdown("Built through the launcher, with no --policy_path", header, rows)


def _measure(bench: Workbench, name: str) -> tuple[int, int, float]:
    plain = bench.built(name).parent
    options = cmake_options(Path(PolicyDirectory.bundled()))
    ours = bench.configure(name, bench.fresh("builds", f"{name}-bundled"), options).parent
    ratio = bench.build_time_ratio(name, plain, ours)
    return bench.built_size(name, plain), bench.built_size(name, ours), ratio
