"""What evolution strategies make of a cloned policy."""

import json
import math
from collections.abc import Iterator
from typing import Any

from buildbot.benchmark import tables, usage
from buildbot.benchmark.training import Plan
from buildbot.benchmark.workbench import Workbench
from compiler_opt.learn.evaluation import HISTORY


def evolution(bench: Workbench, plan: Plan, project: str = "leveldb") -> Iterator[str]:
    """A run per seed. The sizes come from compiling anew with the exported model."""
    names = {f"{project}-evolution-{plan.seconds:g}s-seed{seed}": seed for seed in plan.seeds}
    runs = [
        bench.result(name, _run, bench, name, project, plan.seconds, seed)
        for name, seed in names.items()
    ]
    baseline = bench.result(f"Oz-{project}", bench.sizes, [project])[project]
    cells = [
        tables.spread([100 * (1 - run[key] / baseline) for run in runs])
        for key in ("cloned_bytes", "evolved_bytes")
    ]
    cells += [tables.spread([run[key] for run in runs], 0) for key in ("compiles", "seconds")]
    yield tables.markdown(
        plan.title("Evolution strategies"),
        ["% smaller than -Oz", "Cloned heuristic", "es_trainer", "Compiles", "Seconds"],
        [[project, *cells]],
    )


def _run(bench: Workbench, name: str, project: str, seconds: float, seed: int) -> dict[str, Any]:
    root, corpus = bench.fresh("runs", name), bench.corpus([project])
    trace, clone, evolved = root / "trace", root / "clone", root / "evolved"
    tracing = [f"--data_path={corpus}", f"--output_path={trace}", *bench.compiling_flags()]
    bench.manager.run(bench.command("generate_default_trace", *tracing), math.inf)
    cloning = [f"--data_path={trace}", f"--root_dir={clone}", f"--seed={seed}"]
    bench.manager.run(bench.command("train_bc", *cloning), math.inf)
    command = bench.command(
        "es_trainer",
        *(f"--train_corpora={corpus}", f"--output_path={evolved}", f"--seed={seed}"),
        *(f"--pretrained_policy_path={clone / 'saved_policy'}", f"--time_budget={seconds}"),
        *bench.compiling_flags(),
    )
    return {
        "seconds": usage.watch(bench.manager, command, bench.cores)["seconds"],
        "compiles": json.loads((evolved / HISTORY).read_bytes())["candidates"][-1]["compiles"],
        "cloned_bytes": bench.sizes([project], clone / "saved_policy")[project],
        "evolved_bytes": bench.sizes([project], evolved / "saved_policy")[project],
    }
