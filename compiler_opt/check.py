"""`compiler-opt check`: whether a build, as it is today, has what its policy promises."""

import collections
import dataclasses
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from compiler_opt.build import user_corpus
from compiler_opt.build.builder import Builder
from compiler_opt.build.compile_options import CompileOptions, open_corpus
from compiler_opt.build.progress import Progress
from compiler_opt.build.user_corpus import BuildFlags
from compiler_opt.clang import machine_code
from compiler_opt.clang.build_object import BuildObject
from compiler_opt.corpus.corpus import Corpus, Module
from compiler_opt.corpus.user_build import UserBuild
from compiler_opt.link import sizes
from compiler_opt.link.bitcode_inputs import MAGIC
from compiler_opt.link.formats import Format, is_image
from compiler_opt.policy.directory import PolicyDirectory
from compiler_opt.policy.scope import MADE_FOR
from compiler_opt.report.evaluate import SIDES, Background, evaluate

_VERSION_IN_OBJECT = re.compile(rb"clang version (\d+\.\d+\.\d+)")
_SHRINK_AGAIN = "Run compiler-opt shrink again"
_WITHOUT_LAUNCHER = "Build through compiler-opt-cc, from clean."


@dataclasses.dataclass(frozen=True)
class Fault:
    """One sentence on the cause and one on the remedy, and the files that it holds for."""

    text: str
    files: Sequence[str] = ()


@dataclasses.dataclass(frozen=True)
class Verdict:
    faults: Sequence[Fault]
    # Of today's sources, without the policy and with it. None if a fault made it pointless.
    report: Mapping[str, Any] | None = None


def check(
    given: BuildFlags,
    directory: PolicyDirectory,
    min_gain: float,
    compiling: CompileOptions,
    progress: Progress,
) -> Verdict:
    """`min_gain` is in percent. Only a scratch folder is written to."""
    directory.model_digest()  # Refuses a folder that is no policy.
    build, scope = given.read(), directory.exceptions_and_scope()[1]
    if faults := _other_clang(_by_clang(build), scope.clang):
        return Verdict(faults)
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        extracted = user_corpus.write(
            given, build, scratch / "corpus", compiling, progress, directory
        )
        with open_corpus(scratch / "corpus", compiling, progress) as (builder, corpus):
            if faults := _other_clang({builder.toolchain.version: []}, scope.clang):
                return Verdict(faults)
            policy = directory.load(builder.toolchain.features)
            report = evaluate(builder, corpus, policy, scratch, progress, Background(directory))
            faults = [
                *_other_builds(report, extracted.objects, scope.is_general),
                *_other_kind_of_link(corpus, directory),
                *_unapplied(builder, corpus, extracted.objects, scratch / "objects"),
                *_lto_links(builder, corpus, build, report),
                *_failures(report, extracted),
            ]
    before, after = (report[side]["linked_bytes"] for side in SIDES)
    if (gain := 100 * (1 - after / before)) < min_gain or gain <= 0:
        wanted = f"under --min_gain={min_gain:g}" if min_gain else "which is no gain"
        faults.append(
            Fault(f"The policy saves {gain:.2f}% of today's sources, {wanted}. {_SHRINK_AGAIN}.")
        )
    return Verdict(faults, report)


def _by_clang(build: UserBuild) -> dict[str, list[str]]:
    """The sources of the objects on disk, by the version that each object names."""
    found = collections.defaultdict(list)
    for item in build.objects:
        if item.path.is_file() and (named := _VERSION_IN_OBJECT.search(item.path.read_bytes())):
            found[named[1].decode()].append(item.subject)
    return found


def _other_clang(sources: Mapping[str, Sequence[str]], wanted: str) -> list[Fault]:
    remedy = f"Build with {wanted}, or run compiler-opt shrink again."
    return [
        Fault(f"The build is by clang {version}, but {MADE_FOR} {wanted}. {remedy}", files)
        for version, files in sources.items()
        if wanted and version != wanted
    ]


def _other_builds(
    report: Mapping[str, Any], built: Mapping[str, BuildObject], is_general: bool
) -> Iterator[Fault]:
    """A general policy is meant to stay out of some files, so there it takes all of them."""
    sources = collections.defaultdict(list)
    for each in report["left_alone"]:
        if each["reason"].startswith(MADE_FOR):
            sources[each["reason"]].append(built[each["module"]].subject)
    if not is_general or len(report["left_alone"]) == len(report["modules"]):
        yield from (_other_flags(reason, files) for reason, files in sources.items())


def _other_kind_of_link(corpus: Corpus, directory: PolicyDirectory) -> Iterator[Fault]:
    """Only a tuned policy records that."""
    uses_lto = any(module.for_lto() is not module for module in corpus.modules)
    is_own = directory.is_tuned and not directory.exceptions().languages
    if is_own and directory.was_made_for_lto != uses_lto:
        yield _other_flags(f"{MADE_FOR} a build {'without' if uses_lto else 'with'} LTO")


def _other_flags(reason: str, files: Sequence[str] = ()) -> Fault:
    remedy = "Restore the flags, or run compiler-opt shrink again."
    return Fault(f"The build's flags have changed: {reason}. {remedy}", files)


def _unapplied(
    builder: Builder, corpus: Corpus, built: Mapping[str, BuildObject], folder: Path
) -> Iterator[Fault]:
    """Compares each native object of the build with the two that `evaluate` left in `folder`."""

    def is_like(real: Path, side: str, module: Module) -> bool:
        ours = folder / side / module.object_name
        if Format.of_file(real) is Format.ELF:
            return machine_code.digest(real.read_bytes()) == machine_code.digest(ours.read_bytes())
        return len(set(sizes.measure(builder.manager, builder.toolchain, [real, ours]))) == 1

    missing: list[str] = []
    plain: list[str] = []
    other: list[str] = []
    for module in corpus.modules:
        item = built[module.name]
        if item.overwritten or not (folder / "policy" / module.object_name).exists():
            continue
        if not item.path.is_file():
            missing.append(item.subject)
        elif not item.path.read_bytes().startswith(MAGIC) and not is_like(
            item.path, "policy", module
        ):
            (plain if is_like(item.path, "baseline", module) else other).append(item.subject)
    texts = (
        "Some objects are not built. Build the project first.",
        f"The policy was not applied: some objects are plain clang's. {_WITHOUT_LAUNCHER}",
        "Some objects are not what the policy makes of today's sources. They are out of date, or "
        "were built with another policy. Build again, from clean.",
    )
    yield from (
        Fault(*each) for each in zip(texts, (missing, plain, other), strict=True) if each[1]
    )


def _lto_links(
    builder: Builder, corpus: Corpus, build: UserBuild, report: Mapping[str, Any]
) -> Iterator[Fault]:
    """Bitcode has no code to compare, so the linked size must tell."""
    rows = {each["name"]: each for each in report["programs"]}
    for program in (each for each in corpus.programs if each.uses_lto):
        targets = [spec.target for spec in program.links]
        images = [build.top_folder / target for target in targets]
        if not all(map(is_image, images)):
            yield Fault("Some programs are not built. Build the project first.", targets)
            continue
        size = sum(each.total for each in sizes.measure(builder.manager, builder.toolchain, images))
        plain, wanted = (rows[program.name][side]["linked_bytes"] for side in SIDES)
        if size != wanted:
            cause = (
                "The policy was not applied"
                if size == plain
                else "The policy was not applied in full"
            )
            remedy = "Build and link through compiler-opt-cc, from clean."
            yield Fault(
                f"{cause}: the LTO link has {size:,} bytes, not {wanted:,}. {remedy}", targets
            )


def _failures(report: Mapping[str, Any], extracted: user_corpus.Extracted) -> Iterator[Fault]:
    if extracted.failed:
        yield Fault("Some sources do not compile. Fix them first.", list(extracted.failed.values()))
    if failed := [each["name"] for each in report["modules"] if "problem" in each]:
        sources = [extracted.objects[name].subject for name in failed]
        yield Fault(f"Some files fail to compile with the policy. {_SHRINK_AGAIN}.", sources)
    for problem in report["problems"]:
        yield Fault(f"The policy is not shown to be safe for today's sources: {problem}.")
