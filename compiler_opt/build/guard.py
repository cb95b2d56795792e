"""Holds the builds of a search to what the plain build does: see `link.checks`."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from compiler_opt.build.build import Build
from compiler_opt.build.linker import Linker, objects_of
from compiler_opt.clang import targets
from compiler_opt.corpus.corpus import Program
from compiler_opt.errors import UserError
from compiler_opt.link import checks, system_libraries
from compiler_opt.link.checks import Inspection, Violation

_COMMAND_SAMPLES = 20


def _sampled_targets(program: Program) -> Iterator[tuple[str, bool]]:
    """The triples of some of its commands, and whether each is freestanding."""
    for module in program.modules[:: 1 + len(program.modules) // _COMMAND_SAMPLES]:
        try:
            arguments = module.arguments()
        except (UserError, OSError):
            continue  # Its compile reports that.
        triples = [each.partition("=")[2] for each in arguments if each.startswith("--target=")]
        if "-triple" in arguments:
            triples.append(arguments[arguments.index("-triple") + 1])
        yield triples[-1] if triples else "", "-ffreestanding" in arguments


def is_bare_metal(program: Program) -> bool:
    """Boot loaders and kernels often have a Linux triple, and say -ffreestanding instead."""
    sampled = _sampled_targets(program)
    verdicts = [freestanding or targets.is_bare_metal(triple) for triple, freestanding in sampled]
    return any(verdicts) and 2 * sum(verdicts) >= len(verdicts)


def inspect(
    linker: Linker,
    program: Program,
    images: Sequence[Path],
    objects: Mapping[str, bytes],
    with_stack: bool = False,
    plain: Inspection | None = None,
) -> Inspection:
    """`plain` is that of another build of the program. It spares reading the commands again."""
    bare_metal, libraries = plain.bare_metal if plain else is_bare_metal(program), []
    if plain:
        libraries = list(plain.libraries)
    elif not bare_metal:
        triple, _ = next(_sampled_targets(program), ("", False))
        libraries = system_libraries.symbols(linker.manager, linker.toolchain.clang, triple)
    return checks.inspect(
        linker.manager,
        linker.toolchain,
        images,
        objects,
        standard_link=program.uses_standard_link,
        bare_metal=bare_metal,
        with_stack=with_stack,
        libraries=libraries,
    )


class Guard:
    def __init__(
        self, linker: Linker, plain: Build, stack_growth: float, real: Mapping[str, Inspection]
    ) -> None:
        """`real` has the real plain link of each program whose builds only imitate it, by name."""
        self._linker = linker
        self._stack_growth = stack_growth
        self._real = real
        self._plain = {
            program.name: real.get(program.name) or self._inspect(plain, program, None)
            for program in plain.programs
        }

    @property
    def placed(self) -> frozenset[int]:
        """The functions that a linker script keeps apart from the other code."""
        return frozenset().union(*(each.placed for each in self._plain.values()))

    def violations(self, build: Build) -> list[Violation]:
        found = []
        for program in build.programs:
            plain = self._plain[program.name]
            changed = self._inspect(build, program, plain)
            found += checks.violations(plain, changed, self._stack_growth)
        return found

    def suspects(self, build: Build) -> frozenset[int] | None:
        """The functions whose inlining may have caused a violation. None if there is none."""
        found = self.violations(build)
        return frozenset().union(*(each.functions for each in found)) if found else None

    def _inspect(self, build: Build, program: Program, plain: Inspection | None) -> Inspection:
        objects = objects_of(program, {each.module.name: each.object for each in build.compiles})
        with self._linker.images(program, objects) as images:
            # The real link's objects were bitcode, so there are none to compare with.
            compared = {} if program.name in self._real else objects
            return inspect(self._linker, program, images, compared, plain=plain)
