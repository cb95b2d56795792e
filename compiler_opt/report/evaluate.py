"""Compiles a corpus with and without a policy, links both, and records the sizes."""

import collections
import contextlib
import dataclasses
import itertools
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from compiler_opt.build import guard
from compiler_opt.build.builder import Builder
from compiler_opt.build.linker import Linker
from compiler_opt.build.progress import Progress
from compiler_opt.build.runner import Compiled, Job, Outcome
from compiler_opt.corpus.corpus import Corpus, Program
from compiler_opt.errors import UserError
from compiler_opt.link import checks, sizes
from compiler_opt.link.bitcode_inputs import is_bitcode
from compiler_opt.policy.directory import PolicyDirectory
from compiler_opt.policy.policy import Policy
from compiler_opt.process import atomic
from compiler_opt.process.cancellation import ProcessFailed
from compiler_opt.report import breakdown, memory, objects, origins, outputs, page
from compiler_opt.report.build_lines import Instructions, instructions

SIDES = ("baseline", "policy")
_VERSION = 1
_FUNCTIONS_EACH_WAY, _MOST_FUNCTIONS = 50, 100_000
# Clang's message can take 20 kB, and all modules may fail alike.
_PROBLEMS_IN_FULL = 200
_PROBLEM_LENGTH = 300
_GIVE_THE_LINK = "Give shrink that link with --link_command"


@dataclasses.dataclass(frozen=True)
class Background:
    """What the caller knows about the policy and the build, for the report to show."""

    directory: PolicyDirectory | None = None
    # Seconds into the run, and the share of linked size saved by then.
    history: Sequence[tuple[float, float]] = ()
    # Advice on the build, and the bytes that following it saves, if measured.
    free_bytes: Sequence[tuple[str, int | None]] = ()
    notes: Sequence[str] = ()
    saved_by_kind: Mapping[str, int] = dataclasses.field(default_factory=dict)
    # The folder of the build that the corpus came from.
    build: Path | None = None
    # Why the policy lists a module as plain, by its name.
    left_alone: Mapping[str, str] = dataclasses.field(default_factory=dict)
    # Whether the corpus is only a part of the program.
    is_sample: bool = False
    # What the user gave as --link_target.
    targets: Sequence[str] = ()
    # Plain clang's objects by module name, as far as they are at hand.
    plain_objects: Mapping[str, bytes] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass
class _Findings:
    """Grows with each program."""

    programs: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    modules: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    functions: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    # The policy directory, if it decides inside LTO links.
    in_link: PolicyDirectory | None = None
    # What the policy changes that it must not, or why the sizes are not the program's.
    problems: list[str] = dataclasses.field(default_factory=list)
    sections: dict[str, collections.Counter[str]] = dataclasses.field(
        default_factory=lambda: {side: collections.Counter() for side in SIDES}
    )


def evaluate(
    builder: Builder,
    corpus: Corpus,
    policy: Policy,
    output: Path,
    progress: Progress,
    background: Background | None = None,
) -> dict[str, Any]:
    """Writes `report.json`, `report.html` and `objects/` under `output`, and returns the report.

    A module that fails without the policy is left out of both sides. One that fails only with it
    counts at its baseline size. Inside LTO links, `background.directory` decides.
    """
    outputs.check_replaceable(output)
    background = background or Background()
    notes = [*background.notes, *(f"Warning: {each}" for each in corpus.warnings())]
    background = dataclasses.replace(background, notes=notes)
    found = _Findings()
    if corpus.lacks_lto_link() and not background.is_sample:
        found.problems.append(f"the LTO link was not measured. {_GIVE_THE_LINK}")
    elif corpus.unmeasured:
        found.problems.append(
            f"the link of {corpus.unmeasured[0]} was not measured. {_GIVE_THE_LINK}"
        )
    if lto := {program.name for program in corpus.programs if program.uses_lto}:
        if background.directory and background.directory.in_link():
            found.in_link = background.directory
        programs = (each.for_lto() if each.name in lto else each for each in corpus.programs)
        corpus = dataclasses.replace(corpus, programs=tuple(programs))
    progress.stage("Evaluating")
    with objects.replacing(output / "objects") as folder:
        built = [{side: objects.Objects(folder / side) for side in SIDES} for _ in corpus.programs]
        rows = _compile(builder, corpus, policy, built, background.plain_objects, progress)
        progress.stage("Linking")
        for program, sides in zip(corpus.programs, built, strict=True):
            modules = [rows[module.name] for module in program.modules]
            found.modules += modules
            found.problems += [
                f"{row['name']} times out with the policy. Raise --compilation_timeout"
                for row in modules
                if row["outcome"] == Outcome.TIMED_OUT.value and row["name"] in sides["baseline"]
            ]
            if len(sides["baseline"]) < len(program.modules):
                if program.name in lto:
                    raise UserError(
                        f"the LTO link of {program.name} lacks a module. See clang's message above."
                    )
                if not program.uses_standard_link:
                    found.problems.append(
                        f"a module of {program.name} fails, so it cannot be linked"
                    )
                program = program.part(sides["baseline"])
            if sides["baseline"]:
                growth = policy.exceptions.max_stack_growth
                _link(builder.linker, program, sides, modules, found, program.name in lto, growth)
        if not found.programs:
            raise UserError(
                f"none of the {len(found.modules)} modules in {corpus.path} compiled.\n"
                "  See clang's messages above, and extract the corpus again with this clang."
            )
    report = _report(builder, policy, found, background)
    atomic.write(output / "report.json", json.dumps(report, indent=1) + "\n")
    atomic.write(output / "report.html", page.render(report))
    return report


def _compile(
    builder: Builder,
    corpus: Corpus,
    policy: Policy,
    built: list[dict[str, objects.Objects]],
    known: Mapping[str, bytes],
    progress: Progress,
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
        if compiled.left_alone:
            row["left_alone"] = compiled.left_alone
        if not compiled.ok:
            progress.failure(compiled)
            in_full = next(failures) < _PROBLEMS_IN_FULL
            row["problem"] = compiled.problem[: None if in_full else _PROBLEM_LENGTH]

    # One side after the other, so that a module that hangs does so only once.
    jobs = []
    results = builder.executor.results(
        [Job(m) for m in corpus.modules if m.name not in known], progress
    )
    for module in corpus.modules:
        if (content := known.get(module.name)) is None:
            note(plain := next(results))
            if not plain.ok:
                continue
            content = plain.object
        homes[module.name]["baseline"].add(module, content)
        jobs.append(Job.under(policy, module))
    progress.stage("Evaluating the policy")
    for ours in builder.executor.results(jobs, progress):
        note(ours)
        sides = homes[ours.module.name]
        content = ours.object if ours.ok else sides["baseline"][ours.module.name]
        sides["policy"].add(ours.module, content)

    for side in SIDES:
        paths = {name: path for sides in built for name, path in sides[side].paths.items()}
        # Bitcode has no code yet.
        paths = {name: path for name, path in paths.items() if not is_bitcode(str(path))}
        measured = sizes.measure(builder.manager, builder.toolchain, list(paths.values()))
        totals = {name: size.total for name, size in zip(paths, measured, strict=True)}
        for name, row in rows.items():
            row[f"{side}_bytes"] = totals.get(name)
    return rows


def _link(
    linker: Linker,
    program: Program,
    built: dict[str, objects.Objects],
    modules: list[dict[str, Any]],
    found: _Findings,
    lto: bool,
    stack_growth: float,
) -> None:
    tools = (linker.manager, linker.toolchain)
    row: dict[str, Any] = {"name": program.name, "links": [each.name for each in program.links]}
    if lto:
        where = "in the link too" if found.in_link else "only before the link"
        row["links"] = [f"{each.target} (LTO, with the policy {where})" for each in program.links]
    with contextlib.ExitStack() as stack:
        images = {}
        for side, in_link in zip(SIDES, (None, found.in_link if lto else None), strict=True):
            try:
                made = linker.images(program, built[side], in_link)
                images[side] = stack.enter_context(made)
            except ProcessFailed as failure:
                if side == "baseline":
                    raise
                cause = " ".join(str(failure).splitlines()[1:3])
                found.problems.append(f"the link of {program.name} fails with the policy: {cause}")
                images[side] = images["baseline"]
        for side in SIDES:
            row[side] = {
                "object_bytes": sum(module[f"{side}_bytes"] or 0 for module in modules),
                "linked_bytes": sum(size.total for size in sizes.measure(*tools, images[side])),
            }
            found.sections[side].update(breakdown.sections(images[side]))
        plain, ours = (
            guard.inspect(linker, program, images[side], built[side], with_stack=True)
            for side in SIDES
        )
        row["memory"] = memory.rows(plain, ours)
        found.problems += [each.text for each in checks.violations(plain, ours, stack_growth)]
        defined = origins.read(*tools, _sources_and_objects(program, built))
        changed = breakdown.functions(
            *tools, images["baseline"], images["policy"], defined, _MOST_FUNCTIONS
        )
    found.functions += [{**function._asdict(), "program": program.name} for function in changed]
    found.functions.sort(key=lambda each: -abs(breakdown.growth(each)))
    del found.functions[_MOST_FUNCTIONS:]
    found.programs.append(row)


def _sources_and_objects(
    program: Program, built: dict[str, objects.Objects]
) -> list[tuple[str, Path, Path]]:
    """The sources are without the folders that all of them are in."""
    sources = [module.source or module.name for module in program.modules]
    shared = os.path.commonprefix(sources).rfind("/") + 1  # noqa: RUF071 (cut at a slash)
    return [
        (source[shared:], built["baseline"].paths[each.name], built["policy"].paths[each.name])
        for source, each in zip(sources, program.modules, strict=True)
    ]


def _report(
    builder: Builder, policy: Policy, found: _Findings, background: Background
) -> dict[str, Any]:
    programs, build = found.programs, background.build
    path = Path(background.directory) if background.directory else None
    clang = builder.toolchain.clang
    steps = Instructions()
    if path:
        steps = instructions(path, clang, bool(found.in_link), build, background.targets)
    largest_first = (found.sections["baseline"] | found.sections["policy"]).most_common()
    totals = {
        side: {key: sum(each[side][key] for each in programs) for key in programs[0][side]}
        for side in SIDES
    }
    grown = [p for p in programs if p["policy"]["linked_bytes"] > p["baseline"]["linked_bytes"]]
    gains = totals["policy"]["linked_bytes"] < totals["baseline"]["linked_bytes"]
    problems = found.problems + [f"{each['name']} grows" for each in grown if gains]
    own = {row["name"]: row.pop("left_alone") for row in found.modules if "left_alone" in row}
    return {
        "version": _VERSION,
        "clang": builder.toolchain.version,
        **totals,
        "recommended": gains and not problems and not background.is_sample,
        "is_sample": background.is_sample,
        "problems": problems[:_PROBLEMS_IN_FULL],
        "left_alone": [
            {"module": name, "reason": reason}
            for name, reason in {**own, **background.left_alone}.items()
        ],
        "exclude_files": list(policy.exceptions.exclude_files),
        "exclude_functions": list(policy.exceptions.exclude_functions),
        "policy_path": str(path.absolute()) if path else None,
        "build_lines": steps.lines,
        "build_system": steps.system,
        "rebuild": steps.rebuild,
        "build_steps": [list(each) for each in steps.steps],
        "notes": list(background.notes),
        "saved_by_kind": dict(background.saved_by_kind),
        "free_bytes": [{"advice": text, "bytes": size} for text, size in background.free_bytes],
        "history": [{"seconds": time, "gain": gain} for time, gain in background.history],
        "programs": programs,
        "sections": [
            {"name": name, **{f"{side}_bytes": found.sections[side][name] for side in SIDES}}
            for name, _ in largest_first
        ],
        "functions": breakdown.extremes(found.functions, _FUNCTIONS_EACH_WAY),
        "changed_functions": sorted(
            found.functions, key=lambda each: (each["source"], each["name"])
        ),
        "modules": found.modules,
    }
