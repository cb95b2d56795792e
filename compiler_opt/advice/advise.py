"""Tries each size flag that a build lacks, and ranks them by the bytes that they save."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence

from compiler_opt.advice.rebuild import Rebuilder
from compiler_opt.advice.size_flags import SIZE_FLAGS, SizeFlag
from compiler_opt.build import guard, time_plan
from compiler_opt.build.builder import Builder
from compiler_opt.build.progress import Progress
from compiler_opt.build.time_plan import Budget
from compiler_opt.build.user_corpus import Extracted
from compiler_opt.clang.build_object import BuildObject
from compiler_opt.corpus.corpus import Corpus
from compiler_opt.process.cancellation import ProcessFailed

_EXPORTING = {"-shared", "--shared", "-E", "-export-dynamic", "--export-dynamic"}


@dataclasses.dataclass(frozen=True)
class Finding:
    flag: SizeFlag
    is_harmless: bool
    # None if there was no time for it, or if the program does not build with it.
    saved: int | None = None
    # In the latter case, the first error.
    failure: str = ""


@dataclasses.dataclass(frozen=True)
class FlagAdvice:
    # The linked size as it is. None if there was no time to build even that.
    plain_bytes: int | None
    findings: Sequence[Finding]
    # The harmless flags that pay, as one. None if there are fewer than two.
    together: Finding | None = None

    @property
    def savings(self) -> list[Finding]:
        """The largest first."""
        paying = (each for each in self.findings if (each.saved or 0) > 0)
        return sorted(paying, key=lambda each: -(each.saved or 0))

    @property
    def unmeasured(self) -> list[Finding]:
        return [each for each in self.findings if each.saved is None and not each.failure]


def advise(
    builder: Builder, corpus: Corpus, extracted: Extracted, budget: Budget, progress: Progress
) -> FlagAdvice:
    """Raises `ProcessFailed` if the program does not build as it is."""
    rebuilder = Rebuilder(builder, corpus, extracted.objects)
    is_hosted = not any(map(guard.is_bare_metal, corpus.programs))
    lacking = [
        Finding(flag, flag.harmless == "always" or (is_hosted and flag.harmless == "if hosted"))
        for flag in _lacking(rebuilder, _traits(corpus, extracted.objects, is_hosted))
    ]
    back_ends = time_plan.estimated_build_seconds(corpus.modules, builder.workers)
    # A guess, until a build has been timed.
    build_seconds = extracted.seconds + back_ends
    if not lacking or budget.remaining() < time_plan.with_safety(back_ends):
        return FlagAdvice(None, lacking)
    progress.stage("Trying flags")
    plain = rebuilder.size()

    def measured(finding: Finding, parts: Sequence[SizeFlag]) -> Finding:
        nonlocal build_seconds
        if budget.remaining() < build_seconds * bool(finding.flag.compile):
            return finding
        started = budget.elapsed()
        try:
            saved = plain - rebuilder.size(parts)
        except ProcessFailed as failure:
            return dataclasses.replace(finding, failure=_first_error(failure))
        if finding.flag.compile:
            build_seconds = budget.elapsed() - started
        return dataclasses.replace(finding, saved=saved)

    findings: list[Finding] = []
    for number, finding in enumerate(lacking):
        progress.advance(number, len(lacking))
        findings.append(measured(finding, [finding.flag]))
    advice = FlagAdvice(plain, findings)
    if len(parts := _harmless(advice)) < 2:
        return advice
    words = (
        " ".join(dict.fromkeys(word for part in parts for word in getattr(part, step).split()))
        for step in ("compile", "link")
    )
    together = Finding(SizeFlag(next(words), next(words), ""), is_harmless=True)
    return dataclasses.replace(advice, together=measured(together, parts))


def _traits(corpus: Corpus, built: Mapping[str, BuildObject], is_hosted: bool) -> set[str]:
    """Those that `SizeFlag.needs` names."""
    items = [built[module.name] for module in corpus.modules]
    specs = [spec for program in corpus.programs for spec in program.links]
    has = {
        "hosted": is_hosted,
        "c++": any(i.command and "c++" in i.command.sources.get(i.subject, "") for i in items),
        "shared": any({"-shared", "--shared"}.intersection(spec.words) for spec in specs),
        "exporting": not specs or any(_EXPORTING.intersection(spec.words) for spec in specs),
        "riscv": any(word.startswith("riscv") for word in corpus.modules[0].arguments()),
    }
    return {trait for trait, is_so in has.items() if is_so}


def _lacking(rebuilder: Rebuilder, traits: set[str]) -> Iterator[SizeFlag]:
    for flag in (each for each in SIZE_FLAGS if traits.issuperset(each.needs.split())):
        try:
            if not rebuilder.modules_changed_by([flag]) and (
                flag.compile or not rebuilder.changes_a_link(flag)
            ):
                continue
        except ProcessFailed:
            pass  # Clang refuses it in this build, which trying it will show.
        if rebuilder.needs_other_linker(flag):
            flag = dataclasses.replace(flag, link=f"-fuse-ld=lld {flag.link}")
        yield flag


def _harmless(advice: FlagAdvice) -> list[SizeFlag]:
    """Those that pay, with only the better kind of LTO."""
    paying = [each.flag for each in advice.savings if each.is_harmless]
    worse = [flag for flag in paying if flag.uses_lto][1:]
    return [each.flag for each in advice.findings if each.flag in paying and each.flag not in worse]


def _first_error(failure: ProcessFailed) -> str:
    lines = str(failure).splitlines()
    return next((line for line in lines if "error" in line), lines[0]).strip()
