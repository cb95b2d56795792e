"""Compiles a corpus with and without a policy, links both, and records the sizes."""

import collections
import contextlib
import dataclasses
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from compiler_opt import atomic
from compiler_opt.clang import link, sizes
from compiler_opt.corpus.corpus import Corpus, Program
from compiler_opt.errors import UserError
from compiler_opt.report import breakdown, objects, page
from compiler_opt.report.build_lines import build_lines
from compiler_opt.rollout.deployed import Deployed
from compiler_opt.rollout.pool import Pool
from compiler_opt.rollout.runner import Job
from compiler_opt.rollout.watch import Observer

SIDES = ("baseline", "policy")
_VERSION = 1
_FUNCTIONS_EACH_WAY = 50


@dataclasses.dataclass(frozen=True)
class Background:
    """What the caller knows about the policy and the build, for the report to show."""

    policy_path: Path | None = None
    # Seconds into the run, and the share of linked size saved by then.
    history: Sequence[tuple[float, float]] = ()
    # Advice on the build, and the bytes that following it saves, if measured.
    free_bytes: Sequence[tuple[str, int | None]] = ()
    notes: Sequence[str] = ()


@dataclasses.dataclass
class _Findings:
    """Grows with each program."""

    programs: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    modules: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    functions: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    sections: dict[str, collections.Counter[str]] = dataclasses.field(
        default_factory=lambda: {side: collections.Counter() for side in SIDES}
    )


def evaluate(
    pool: Pool,
    corpus: Corpus,
    policy: Deployed,
    output: Path,
    observer: Observer,
    background: Background | None = None,
) -> dict[str, Any]:
    """Writes `report.json`, `report.html` and `objects/` under `output`, and returns the report.

    A module that fails without the policy is left out of both sides. One that fails only with it
    counts at its baseline size.
    """
    observer.stage("Evaluating")
    found = _Findings()
    with objects.replacing(output / "objects") as folder:
        for program in corpus.programs:
            built = {side: objects.Objects(folder / side) for side in SIDES}
            modules = _compile(pool, program, policy, built, observer)
            found.modules += modules
            if len(built["baseline"]) < len(program.modules):
                program = Program(program.name, program.modules)  # Its own link needs them all.
            if built["baseline"]:
                _link(pool, program, built, modules, found)
        if not found.programs:
            raise UserError(
                f"none of the {len(found.modules)} modules in {corpus.path} compiled.\n"
                "  See clang's messages above, and extract the corpus again with this clang."
            )
    report = _report(pool, found, background or Background())
    atomic.write(output / "report.json", json.dumps(report, indent=1) + "\n")
    atomic.write(output / "report.html", page.render(report))
    return report


def _compile(
    pool: Pool,
    program: Program,
    policy: Deployed,
    built: dict[str, objects.Objects],
    observer: Observer,
) -> list[dict[str, Any]]:
    """Fills `built`, and returns a row per module."""
    jobs = [job for module in program.modules for job in (Job(module, None), policy.job(module))]
    results = pool.results(jobs, observer)
    rows: list[dict[str, Any]] = []
    for plain, ours in zip(results, results, strict=True):
        told = ours if plain.ok else plain
        if plain.ok:
            built["baseline"].add(plain)
            built["policy"].add(ours if ours.ok else plain)
        if not told.ok:
            observer.failure(told)
        rows.append(
            {
                "name": told.module.name,
                "program": program.name,
                "outcome": told.outcome.value,
                "decisions": len(ours.decisions),
                **({"problem": told.problem} if told.problem else {}),
            }
        )
    for side, stored in built.items():
        measured = sizes.measure(pool.manager, pool.toolchain, list(stored.paths.values()))
        totals = {name: size.total for name, size in zip(stored, measured, strict=True)}
        for row in rows:
            row[f"{side}_bytes"] = totals.get(row["name"])
    return rows


def _link(
    pool: Pool,
    program: Program,
    built: dict[str, objects.Objects],
    modules: list[dict[str, Any]],
    found: _Findings,
) -> None:
    tools = (pool.manager, pool.toolchain)
    row: dict[str, Any] = {"name": program.name, "links": [each.name for each in program.links]}
    with contextlib.ExitStack() as stack:
        images = {
            side: stack.enter_context(link.images(*tools, built[side], program.links))
            for side in SIDES
        }
        for side in SIDES:
            row[side] = {
                "object_bytes": sum(module[f"{side}_bytes"] or 0 for module in modules),
                "linked_bytes": sum(size.total for size in sizes.measure(*tools, images[side])),
            }
            found.sections[side] += breakdown.sections(images[side])
        changed = breakdown.functions(
            *tools, images["baseline"], images["policy"], _FUNCTIONS_EACH_WAY
        )
    found.functions += [{**function._asdict(), "program": program.name} for function in changed]
    found.programs.append(row)


def _report(pool: Pool, found: _Findings, background: Background) -> dict[str, Any]:
    programs, path = found.programs, background.policy_path
    largest_first = (found.sections["baseline"] | found.sections["policy"]).most_common()
    return {
        "version": _VERSION,
        "clang": pool.toolchain.version,
        **{
            side: {key: sum(each[side][key] for each in programs) for key in programs[0][side]}
            for side in SIDES
        },
        "policy_path": str(path.absolute()) if path else None,
        "build_lines": build_lines(path, pool.toolchain.clang) if path else {},
        "notes": list(background.notes),
        "free_bytes": [{"advice": text, "bytes": size} for text, size in background.free_bytes],
        "history": [{"seconds": time, "gain": gain} for time, gain in background.history],
        "programs": programs,
        "sections": [
            {"name": name, **{f"{side}_bytes": found.sections[side][name] for side in SIDES}}
            for name, _ in largest_first
        ],
        "functions": breakdown.extremes(found.functions, _FUNCTIONS_EACH_WAY),
        "modules": found.modules,
    }
