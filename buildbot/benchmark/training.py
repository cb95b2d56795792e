"""What a trained policy gains, on projects that it saw and on those that it did not."""

import dataclasses
import json
import statistics
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from buildbot.benchmark import plot, tables, usage
from buildbot.benchmark.projects import CXX_NAMES, OUTSIDE_NAMES, SEVEN
from buildbot.benchmark.workbench import Workbench
from compiler_opt.errors import UserError
from compiler_opt.learn.evaluation import HISTORY

_THRESHOLDS = (15, 25, 40)
_SINGLE = ("leveldb", "ninja", "yaml-cpp")
_LEARNERS = {
    "default": (),
    "ppo": ("TrainingSettings.cloning_steps_per_label=0",),
    "one-round": ("TrainingSettings.rounds=1", "TrainingSettings.trials_per_round=1"),
}


@dataclasses.dataclass(frozen=True)
class Plan:
    seconds: float
    seeds: Sequence[int]

    def title(self, text: str) -> str:
        return f"{text} (--time_budget={self.seconds:g}s --seeds={len(self.seeds)})"


def _train(
    bench: Workbench,
    seen: Sequence[str],
    tested: Sequence[str],
    plan: Plan,
    learner: str = "default",
) -> list[dict[str, Any]]:
    """A run per seed. The sizes come from compiling anew with the exported model."""

    def run(name: str, seed: int) -> dict[str, Any]:
        root = bench.fresh("runs", name)
        arguments = [f"--data_path={bench.corpus(seen)}", f"--root_dir={root}", f"--seed={seed}"]
        arguments += [f"--time_budget={plan.seconds}", *bench.compiling_flags()]
        arguments += [f"--gin_bindings={binding}" for binding in _LEARNERS[learner]]
        used = usage.watch(bench.manager, bench.command("train_locally", *arguments), bench.cores)
        candidates = json.loads((root / HISTORY).read_bytes())["candidates"]
        return {
            "usage": used,
            "candidates": candidates,
            "compiles": candidates[-1]["compiles"],
            "sizes": bench.sizes(tested, root / "saved_policy"),
        }

    names = _run_names(seen, plan, learner)
    return [bench.result(name, run, name, seed) for name, seed in names.items()]


def _run_names(seen: Sequence[str], plan: Plan, learner: str = "default") -> dict[str, int]:
    """Each with its seed."""
    missing = [name for name in SEVEN if name not in seen]
    label = seen[0] if len(seen) == 1 else f"without-{missing[0]}" if missing else "all"
    return {f"{label}-{learner}-{plan.seconds:g}s-seed{seed}": seed for seed in plan.seeds}


def gains_row(
    label: str, gains: Sequence[dict[str, float]], compiles: Sequence[int] = ()
) -> list[str]:
    """`gains` has an entry per seed."""
    cells = [tables.spread([each[name] for each in gains if name in each]) for name in SEVEN]
    whole = all(name in each for each in gains for name in CXX_NAMES)
    mean = tables.spread([_cxx_mean(each) for each in gains if whole])
    return [label, *cells, mean, f"{statistics.fmean(compiles):,.0f}" if compiles else ""]


def _runs_row(bench: Workbench, label: str, runs: Sequence[dict[str, Any]]) -> list[str]:
    gains = [bench.gains(run["sizes"]) for run in runs]
    return gains_row(label, gains, [run["compiles"] for run in runs])


def _separate_runs_row(bench: Workbench, label: str, runs: Sequence[Sequence[Any]]) -> list[str]:
    """Each project has its own runs, a run per seed."""
    merged = [
        {name: size for run in same_seed for name, size in run["sizes"].items()}
        for same_seed in zip(*runs, strict=True)
    ]
    compiles = [run["compiles"] for each in runs for run in each]
    return gains_row(label, list(map(bench.gains, merged)), compiles)


def _cxx_mean(gains: dict[str, float]) -> float:
    return statistics.fmean(gains[name] for name in CXX_NAMES)


def gains_table(title: str, rows: Sequence[Sequence[str]]) -> str:
    return tables.markdown(title, ["% smaller than -Oz", *SEVEN, "C++ mean", "Compiles"], rows)


def references(bench: Workbench, policies: Sequence[Path]) -> Iterator[str]:
    rows = [["-Oz, linked bytes", *_baseline_cells(bench, SEVEN), "", ""]]
    rows += [
        gains_row(label, [gains]) for label, gains in _untrained(bench, SEVEN, policies).items()
    ]
    yield gains_table("Without training", rows)


def _baseline_cells(bench: Workbench, names: Sequence[str]) -> list[str]:
    return [f"{size:,}" for size in bench.baseline(names).values()]


def _untrained(
    bench: Workbench, names: Sequence[str], policies: Sequence[Path]
) -> dict[str, dict[str, float]]:
    """The gains of what a user could do without training, by label."""
    tried = [bench.baseline(names)] + [
        bench.reference(f"threshold-{value}", names, flags=["-mllvm", f"-inline-threshold={value}"])
        for value in _THRESHOLDS
    ]
    best = {name: min(sizes[name] for sizes in tried) for name in names}
    given = {path.name: _given_policy(bench, names, path) for path in policies}
    return {"Best -inline-threshold": bench.gains(best), **given}


def _given_policy(bench: Workbench, names: Sequence[str], path: Path) -> dict[str, float]:
    label = "policy" + str(path.resolve()).replace("/", "-")
    return bench.gains(bench.reference(label, names, path))


def all_seen(bench: Workbench, plan: Plan, policies: Sequence[Path]) -> Iterator[str]:
    runs = _train(bench, SEVEN, SEVEN, plan)
    first = [run["candidates"][0]["programs"] for run in runs]
    if any(run["candidates"][0].get("sampled") for run in runs):
        raise UserError("the time is too short to train on all modules. Raise --time_budget.")
    rows = [
        gains_row(label, [bench.gains({p["name"]: p[key] for p in programs}) for programs in first])
        for label, key in (
            ("The heuristic's answers, through the channel", "baseline_bytes"),
            ("Cloned heuristic", "policy_bytes"),
        )
    ]
    rows.append(_runs_row(bench, "train_locally", runs))
    yield gains_table(plan.title("One policy, all projects seen"), rows)
    yield usage_table({"train_locally": runs})

    curves = [
        [
            (
                each["compiles"],
                _cxx_mean(bench.gains({p["name"]: p["policy_bytes"] for p in each["programs"]})),
            )
            for each in run["candidates"]
        ]
        for run in runs
    ]
    levels = {path.name: _cxx_mean(_given_policy(bench, CXX_NAMES, path)) for path in policies}
    plot.gain_against_compiles(bench.folder / "gain.png", curves, levels)


def few_compiles(bench: Workbench, plan: Plan) -> Iterator[str]:
    runs = _train(bench, SEVEN, SEVEN, plan, "one-round")
    yield gains_table(
        plan.title("One round of one trial"), [_runs_row(bench, "train_locally", runs)]
    )


def unseen(bench: Workbench, plan: Plan) -> Iterator[str]:
    runs = [_train(bench, [n for n in SEVEN if n != name], [name], plan) for name in CXX_NAMES]
    row = _separate_runs_row(bench, "Trained on the other six", runs)
    yield gains_table(plan.title("Each project unseen"), [row])


def outside(bench: Workbench, plan: Plan, policies: Sequence[Path]) -> Iterator[str]:
    """The policy of `all_seen`, on projects that shaped neither it nor any default."""
    _train(bench, SEVEN, SEVEN, plan)
    gains = {label: [each] for label, each in _untrained(bench, OUTSIDE_NAMES, policies).items()}
    gains["train_locally on the seven"] = [
        bench.gains(
            bench.reference(run, OUTSIDE_NAMES, bench.folder / "runs" / run / "saved_policy")
        )
        for run in _run_names(SEVEN, plan)
    ]
    rows = [["-Oz, linked bytes", *_baseline_cells(bench, OUTSIDE_NAMES)]]
    for label, runs in gains.items():
        rows.append([label, *(tables.spread([run[n] for run in runs]) for n in OUTSIDE_NAMES)])
    header = ["% smaller than -Oz", *OUTSIDE_NAMES]
    yield tables.markdown(plan.title("Outside projects"), header, rows)


def single(bench: Workbench, plan: Plan) -> Iterator[str]:
    runs = [_train(bench, [name], [name], plan) for name in _SINGLE]
    row = _separate_runs_row(bench, "Trained on that project alone", runs)
    yield gains_table(plan.title("One project seen"), [row])
    yield usage_table({"train_locally on one project": [run for each in runs for run in each]})


def learners(bench: Workbench, plan: Plan) -> Iterator[str]:
    labels = {"ppo": "PPO", "default": "Weighted cloning"}
    rows = [
        _runs_row(bench, label, _train(bench, ["yaml-cpp"], ["yaml-cpp"], plan, learner))
        for learner, label in labels.items()
    ]
    yield gains_table(plan.title("The learners on one project, seen"), rows)


def usage_table(runs_by_label: Mapping[str, Sequence[dict[str, Any]]]) -> str:
    scales = {
        "Seconds": ("seconds", 1),
        "Clang, % of CPU": ("clang_share", 100),
        "Workers": ("workers_share", 100),
        "Trainer": ("trainer_share", 100),
        "Links": ("links_share", 100),
        "Cores busy, %": ("busy", 100),
        "Peak MB": ("peak_bytes", 1e-6),
        "Of which the trainer": ("trainer_bytes", 1e-6),
    }
    rows = []
    for label, runs in runs_by_label.items():
        columns = ([run["usage"][key] * scale for run in runs] for key, scale in scales.values())
        rows.append([label, *(tables.spread(column, digits=0) for column in columns)])
    return tables.markdown("Time and memory", ["", *scales], rows)
