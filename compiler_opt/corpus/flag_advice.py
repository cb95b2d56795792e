"""Finds compile and link flags that the build lacks, and that save bytes without any policy."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Literal

from compiler_opt.clang.toolchain import Toolchain
from compiler_opt.corpus.corpus import Corpus, level_of
from compiler_opt.link import link, linker_command, sizes
from compiler_opt.link.bitcode_inputs import option_name
from compiler_opt.link.spec import LinkSpec
from compiler_opt.process.cancellation import CancellationManager, ProcessFailed


@dataclasses.dataclass(frozen=True)
class Saving:
    add: str
    """The flags, as a compiler takes them."""
    to: Literal["compile", "link"]
    reason: str
    bytes: int | None = None
    """What it saves once the earlier ones in the list are applied. None if not measured."""

    def __str__(self) -> str:
        amount = "" if self.bytes is None else f" to save {self.bytes:,} bytes"
        return f"Add {self.add} to the {self.to} flags{amount}: {self.reason}."


def find(
    corpus: Corpus, manager: CancellationManager, toolchain: Toolchain, objects: Mapping[str, bytes]
) -> list[Saving]:
    """All savings. `objects` are those of the plain build, by module name.

    A link flag is measured by linking `objects` again. It gets no size if a module is missing.
    """
    specs = [spec for program in corpus.programs for spec in program.links]
    return compile_savings(corpus) + _link_savings(specs, manager, toolchain, objects)


def compile_savings(corpus: Corpus) -> list[Saving]:
    """The compile flags. They get no size, because measuring one takes a whole build."""
    commands = [module.arguments() for module in corpus.modules]
    of_all = f"of {len(commands):,} modules"
    savings = []
    levels = map(level_of, commands)
    if others := [level for level in levels if level != "-Oz"]:
        used = " or ".join(sorted(set(others)))
        reason = f"{len(others):,} {of_all} are built with {used}, and only the last -O flag counts"
        savings.append(Saving("-Oz", "compile", reason))
    # WebAssembly always has a section for each function and variable.
    native = [words for words in commands if not any(w.startswith("wasm32") for w in words)]
    lacking = [{"-ffunction-sections", "-fdata-sections"}.difference(words) for words in native]
    if count := sum(map(bool, lacking)):
        flags = " ".join(sorted(set().union(*lacking), reverse=True))
        reason = f"in {count:,} {of_all} the linker cannot drop or fold things one by one"
        savings.append(Saving(flags, "compile", reason))
    return savings


def _link_savings(
    specs: Sequence[LinkSpec],
    manager: CancellationManager,
    toolchain: Toolchain,
    objects: Mapping[str, bytes],
) -> list[Saving]:
    def size(variant: Sequence[LinkSpec]) -> int | None:
        if any(s.uses_lto or not objects.keys() >= set(s.modules) for s in variant):
            return None
        try:
            with link.images(manager, toolchain, objects, variant) as paths:
                return sum(each.total for each in sizes.measure(manager, toolchain, paths))
        except ProcessFailed:
            return None

    # wasm-ld drops unused code by default, and cannot fold.
    specs = [spec for spec in specs if "wasm-ld" not in spec.linker]
    linkers = {spec.linker for spec in specs}
    lld = {linker for linker in linkers if linker_command.is_lld(manager, linker)}
    collecting = [s if _collects(s) else s.with_options("--gc-sections") for s in specs]
    folding = [
        s
        if _folds(s)
        else s.with_options("--icf=safe", linker=None if s.linker in lld else toolchain.linker)
        for s in collecting
    ]
    switch = "-fuse-ld=lld " if any(not _folds(s) and s.linker not in lld for s in specs) else ""
    steps = [
        (collecting, "-Wl,--gc-sections", "the link keeps code and data that nothing uses"),
        (folding, f"{switch}-Wl,--icf=safe", "the link keeps functions with identical code apart"),
    ]
    savings = []
    before = size(specs) if folding != specs else None
    for variant, flags, reason in steps:
        if variant != specs:
            after = size(variant)
            saved = None if before is None or after is None else before - after
            if saved is None or saved > 0:
                savings.append(Saving(flags, "link", reason, saved))
            specs, before = variant, after
    return savings


def _last(spec: LinkSpec, *options: str) -> str:
    """The last use of one of `options`, without dashes."""
    return ["", *(w.lstrip("-") for w in spec.words if option_name(w) in options)][-1]


def _collects(spec: LinkSpec) -> bool:
    return _last(spec, "gc-sections", "no-gc-sections") == "gc-sections"


def _folds(spec: LinkSpec) -> bool:
    return _last(spec, "icf") not in ("", "icf=none")
