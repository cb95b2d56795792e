"""Compiles a corpus with and without a policy, links both, and records the sizes."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from compiler_opt import atomic
from compiler_opt.clang import sizes
from compiler_opt.corpus.corpus import Corpus
from compiler_opt.errors import UserError
from compiler_opt.rollout.deployed import Deployed
from compiler_opt.rollout.pool import Pool
from compiler_opt.rollout.runner import Compiled, Job
from compiler_opt.rollout.watch import Observer

SIDES = ("baseline", "policy")
_VERSION = 1


def evaluate(
    pool: Pool, corpus: Corpus, policy: Deployed, output: Path, observer: Observer
) -> dict[str, Any]:
    """Writes `report.json` and `objects/` under `output`, and returns the report.

    A module that fails without the policy is left out of both sides. One that fails only with it
    counts at its baseline size.
    """
    observer.stage("Evaluating")
    programs, modules = [], []
    with atomic.new_directory(output / "objects") as objects:
        for program in corpus.programs:
            jobs = [job for m in program.modules for job in (Job(m, None), policy.job(m))]
            results = list(pool.results(jobs, observer))
            pairs = list(zip(results[::2], results[1::2], strict=True))
            built = {
                "baseline": [plain for plain, _ in pairs if plain.ok],
                "policy": [ours if ours.ok else plain for plain, ours in pairs if plain.ok],
            }
            measured = {side: _store(pool, built[side], objects / side) for side in SIDES}
            for plain, ours in pairs:
                told = ours if plain.ok else plain
                if not told.ok:
                    observer.failure(told)
                modules.append(
                    {
                        "name": told.module.name,
                        "program": program.name,
                        "outcome": told.outcome.value,
                        "decisions": len(ours.decisions),
                        **{f"{side}_bytes": measured[side].get(told.module.name) for side in SIDES},
                        **({"problem": told.problem} if told.problem else {}),
                    }
                )
            if built["baseline"]:
                totals = {
                    side: {
                        "object_bytes": sum(measured[side].values()),
                        "linked_bytes": pool.link(built[side], program.links).size,
                    }
                    for side in SIDES
                }
                links = [recipe.name for recipe in program.links]
                programs.append({"name": program.name, "links": links, **totals})
        if not programs:
            raise UserError(f"none of the {len(modules)} modules in {corpus.path} compiled")
    report = {
        "version": _VERSION,
        "clang": pool.toolchain.version,
        **{
            side: {key: sum(each[side][key] for each in programs) for key in programs[0][side]}
            for side in SIDES
        },
        "programs": programs,
        "modules": modules,
    }
    atomic.write(output / "report.json", json.dumps(report, indent=1) + "\n")
    return report


def _store(pool: Pool, compiles: Sequence[Compiled], folder: Path) -> dict[str, int]:
    paths = [folder / compiled.module.object_name for compiled in compiles]
    for path, compiled in zip(paths, compiles, strict=True):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(compiled.object)
    measured = sizes.measure(pool.manager, pool.toolchain, paths)
    return {c.module.name: size.total for c, size in zip(compiles, measured, strict=True)}
