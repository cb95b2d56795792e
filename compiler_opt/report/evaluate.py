"""Compiles a corpus with and without a policy, links both, and records the sizes."""

import collections
import contextlib
import dataclasses
import itertools
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from compiler_opt import atomic
from compiler_opt.corpus.corpus import Corpus, Program
from compiler_opt.errors import UserError
from compiler_opt.link import link, sizes
from compiler_opt.link.bitcode_inputs import is_bitcode
from compiler_opt.report import breakdown, objects, outputs, page
from compiler_opt.report.build_lines import Instructions, instructions
from compiler_opt.rollout import lto_build
from compiler_opt.rollout.deployed import Deployed
from compiler_opt.rollout.pool import Pool
from compiler_opt.rollout.runner import Compiled, Job
from compiler_opt.rollout.watch import Observer

SIDES = ("baseline", "policy")
_VERSION = 1
_FUNCTIONS_EACH_WAY = 50
# Clang's message can take 20 kB, and all modules may fail alike.
_PROBLEMS_IN_FULL = 200
_PROBLEM_LENGTH = 300


@dataclasses.dataclass(frozen=True)
class Background:
    """What the caller knows about the policy and the build, for the report to show."""

    policy_path: Path | None = None
    # Seconds into the run, and the share of linked size saved by then.
    history: Sequence[tuple[float, float]] = ()
    # Advice on the build, and the bytes that following it saves, if measured.
    free_bytes: Sequence[tuple[str, int | None]] = ()
    notes: Sequence[str] = ()
    # The folder of the build that the corpus came from.
    build: Path | None = None


class _Lto(NamedTuple):
    in_link: Deployed | None
    observer: Observer


@dataclasses.dataclass
class _Findings:
    """Grows with each program."""

    programs: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    modules: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    functions: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    # Whether the policy decided inside an LTO link.
    in_link: bool = False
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
    counts at its baseline size. Inside LTO links, the policy at `background.policy_path` decides.
    """
    outputs.check_replaceable(output)
    background = background or Background()
    notes = [*background.notes, *(f"Warning: {each}" for each in corpus.warnings())]
    if not (suited := all(map(policy.suits, corpus.modules))):
        level = policy.exceptions.level
        notes.append(f"The policy was tuned at {level}, so modules at a tighter level go without.")
        observer.say(notes[-1])
    background = dataclasses.replace(background, notes=notes)
    in_link = None
    if lto := {program.name for program in corpus.programs if program.uses_lto}:
        if suited:
            in_link = lto_build.link_policy_of(background.policy_path, policy, pool)
        programs = (each.for_lto() if each.name in lto else each for each in corpus.programs)
        corpus = dataclasses.replace(corpus, programs=tuple(programs))
    observer.stage("Evaluating")
    found = _Findings()
    with objects.replacing(output / "objects") as folder:
        built = [{side: objects.Objects(folder / side) for side in SIDES} for _ in corpus.programs]
        rows = _compile(pool, corpus, policy, built, observer)
        observer.stage("Linking")
        for program, sides in zip(corpus.programs, built, strict=True):
            modules = [rows[module.name] for module in program.modules]
            found.modules += modules
            if len(sides["baseline"]) < len(program.modules):
                if program.name in lto:
                    raise UserError(
                        f"the LTO link of {program.name} lacks a module. See clang's message above."
                    )
                program = Program(program.name, program.modules)  # Its own link needs them all.
            if sides["baseline"]:
                stage = _Lto(in_link, observer) if program.name in lto else None
                _link(pool, program, sides, modules, found, stage)
        if not found.programs:
            raise UserError(
                f"none of the {len(found.modules)} modules in {corpus.path} compiled.\n"
                "  See clang's messages above, and extract the corpus again with this clang."
            )
    report = _report(pool, found, background)
    atomic.write(output / "report.json", json.dumps(report, indent=1) + "\n")
    atomic.write(output / "report.html", page.render(report))
    return report


def _compile(
    pool: Pool,
    corpus: Corpus,
    policy: Deployed,
    built: list[dict[str, objects.Objects]],
    observer: Observer,
) -> dict[str, dict[str, Any]]:
    """Fills `built`, which has an entry per program, and returns a row per module."""
    rows: dict[str, dict[str, Any]] = {}
    homes: dict[str, dict[str, objects.Objects]] = {}
    for program, sides in zip(corpus.programs, built, strict=True):
        for module in program.modules:
            rows[module.name] = {"name": module.name, "program": program.name}
            homes[module.name] = sides
    failures = itertools.count()

    def note(compiled: Compiled) -> None:
        row = rows[compiled.module.name]
        row |= {"outcome": compiled.outcome.value, "decisions": len(compiled.decisions)}
        if not compiled.ok:
            observer.failure(compiled)
            in_full = next(failures) < _PROBLEMS_IN_FULL
            row["problem"] = compiled.problem[: None if in_full else _PROBLEM_LENGTH]

    # One side after the other, so that a module that hangs does so only once.
    jobs = []
    for plain in pool.results([Job(module, None) for module in corpus.modules], observer):
        note(plain)
        if plain.ok:
            homes[plain.module.name]["baseline"].add(plain.module, plain.object)
            jobs.append(policy.job(plain.module))
    observer.stage("Evaluating the policy")
    for ours in pool.results(jobs, observer):
        note(ours)
        sides = homes[ours.module.name]
        content = ours.object if ours.ok else sides["baseline"][ours.module.name]
        sides["policy"].add(ours.module, content)

    for side in SIDES:
        paths = {name: path for sides in built for name, path in sides[side].paths.items()}
        # Bitcode has no code yet.
        paths = {name: path for name, path in paths.items() if not is_bitcode(str(path))}
        measured = sizes.measure(pool.manager, pool.toolchain, list(paths.values()))
        totals = {name: size.total for name, size in zip(paths, measured, strict=True)}
        for name, row in rows.items():
            row[f"{side}_bytes"] = totals.get(name)
    return rows


def _link(
    pool: Pool,
    program: Program,
    built: dict[str, objects.Objects],
    modules: list[dict[str, Any]],
    found: _Findings,
    lto: _Lto | None,
) -> None:
    tools = (pool.manager, pool.toolchain)
    row: dict[str, Any] = {"name": program.name, "links": [each.name for each in program.links]}
    with contextlib.ExitStack() as stack:
        images = {}
        for side in SIDES:
            if lto and side == "policy":
                made = lto_build.images(pool, program, built[side], *lto)
                images[side], decided = stack.enter_context(made)
                found.in_link |= decided
                where = "in the link too" if decided else "only before the link"
                row["links"] = [f"{r.target} (LTO, with the policy {where})" for r in program.links]
            else:
                images[side] = stack.enter_context(link.images(*tools, built[side], program.links))
        for side in SIDES:
            row[side] = {
                "object_bytes": sum(module[f"{side}_bytes"] or 0 for module in modules),
                "linked_bytes": sum(size.total for size in sizes.measure(*tools, images[side])),
            }
            found.sections[side].update(breakdown.sections(images[side]))
        changed = breakdown.functions(
            *tools, images["baseline"], images["policy"], _FUNCTIONS_EACH_WAY
        )
    found.functions += [{**function._asdict(), "program": program.name} for function in changed]
    kept = breakdown.extremes(found.functions, _FUNCTIONS_EACH_WAY)
    found.functions = kept["shrank"] + kept["grew"]
    found.programs.append(row)


def _report(pool: Pool, found: _Findings, background: Background) -> dict[str, Any]:
    programs, path, build = found.programs, background.policy_path, background.build
    clang = pool.toolchain.clang
    steps = instructions(path, clang, found.in_link, build) if path else Instructions()
    largest_first = (found.sections["baseline"] | found.sections["policy"]).most_common()
    return {
        "version": _VERSION,
        "clang": pool.toolchain.version,
        **{
            side: {key: sum(each[side][key] for each in programs) for key in programs[0][side]}
            for side in SIDES
        },
        "policy_path": str(path.absolute()) if path else None,
        "build_lines": steps.lines,
        "build_system": steps.system,
        "rebuild": steps.rebuild,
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
