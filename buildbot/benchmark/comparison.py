"""This installation beside another, such as an earlier release.

The two take turns, so that a change in the machine's speed affects both alike.
"""

import json
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from buildbot.benchmark import tables, training, usage
from buildbot.benchmark.projects import SEVEN
from buildbot.benchmark.training import Plan
from buildbot.benchmark.workbench import Workbench
from compiler_opt.learn.evaluation import HISTORY

Run = dict[str, Any]

_OTHER, _OURS = "Other", "Ours"


def shrink(bench: Workbench, plan: Plan, other_bin: Path, names: Sequence[str]) -> Iterator[str]:
    rows = []
    for name in names:
        command = ["compiler-opt", "shrink", "--standard_link", f"--input={bench.built(name)}"]
        sides = _in_turns(bench, plan, other_bin, name, command, "output_dir", _read_report)
        for side, runs in sides.items():
            first = [run["first_gain_seconds"] for run in runs]
            rows.append(
                [
                    name,
                    side,
                    tables.spread([run["baseline_bytes"] for run in runs], 0),
                    tables.spread([run["gain"] for run in runs]),
                    "none in a run" if None in first else tables.spread(first, 1),
                    tables.spread([run["usage"]["seconds"] for run in runs], 0),
                    tables.spread([run["usage"]["peak_bytes"] / 1e6 for run in runs], 0),
                ]
            )
    header = ["Project", "Installation", "-Oz", "% smaller", "First gain, s", "Seconds", "Peak MB"]
    yield tables.markdown(plan.title("shrink, beside another installation"), header, rows)


def train(bench: Workbench, plan: Plan, other_bin: Path) -> Iterator[str]:
    command = ["train_locally", f"--data_path={bench.corpus(SEVEN)}"]
    sides = _in_turns(bench, plan, other_bin, "training", command, "root_dir", _read_history)
    rows = [
        training.gains_row(
            f"{side}, on a sample" if any(run["sampled"] for run in runs) else side,
            [run["gains"] for run in runs],
            [run["compiles"] for run in runs],
        )
        for side, runs in sides.items()
    ]
    yield training.gains_table(plan.title("train_locally, beside another installation"), rows)
    yield training.usage_table(sides)


def _in_turns(
    bench: Workbench,
    plan: Plan,
    other_bin: Path,
    label: str,
    command: Sequence[str],
    output_flag: str,
    read: Callable[[Path], Run],
) -> dict[str, list[Run]]:
    """Each installation's runs, one per seed. `read` takes the figures from a run's output."""
    script, *arguments = command
    arguments += [f"--time_budget={plan.seconds}", *bench.compiling_flags()]

    def measure(side: str, name: str, seed: int) -> Run:
        output = bench.fresh("runs", name)
        words = [*arguments, f"--{output_flag}={output}", f"--seed={seed}"]
        line, popen = bench.command(script, *words), {}
        if side == _OTHER:
            line = [str(other_bin.absolute() / script), *words]
            # Through either of these, its Python could import this checkout's code.
            popen = {"env": {"PYTHONPATH": ""}, "cwd": bench.folder}
        log = output.with_name(f"{name}.log")
        used = usage.watch_with_log(bench.manager, line, bench.cores, log, **popen)
        return {"usage": used, **read(output)}

    sides: dict[str, list[Run]] = {_OTHER: [], _OURS: []}
    for seed in plan.seeds:
        for side, runs in sides.items():
            name = f"compare-{label}-{side.lower()}-{plan.seconds:g}s-seed{seed}"
            runs.append(bench.result(name, measure, side, name, seed))
    return sides


def _read_report(output: Path) -> Run:
    report = json.loads((output / "report.json").read_bytes())
    before, after = (report[key]["linked_bytes"] for key in ("baseline", "policy"))
    with_gain = (point["seconds"] for point in report["history"] if point["gain"] > 0)
    return {
        "baseline_bytes": before,
        "gain": 100 * (1 - after / before),
        "first_gain_seconds": min(with_gain, default=None),
    }


def _read_history(root: Path) -> Run:
    history = json.loads((root / HISTORY).read_bytes())
    best = history["candidates"][history["best"]]
    return {
        "gains": {
            program["name"]: 100 * (1 - program["policy_bytes"] / program["baseline_bytes"])
            for program in best["programs"]
        },
        "sampled": best.get("sampled", False),
        "compiles": history["candidates"][-1]["compiles"],
    }
