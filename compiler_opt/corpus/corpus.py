"""A corpus on disk, as programs made of modules that are ready to compile."""

import contextlib
import dataclasses
import functools
import os
from collections.abc import Container
from pathlib import Path, PurePosixPath

from compiler_opt.clang.side_outputs import without_side_outputs
from compiler_opt.corpus import named_files
from compiler_opt.corpus.description import FILE_NAME, Description
from compiler_opt.corpus.flag_edits import FlagEdits
from compiler_opt.errors import UserError
from compiler_opt.link.link_plan import LinkPlan
from compiler_opt.link.spec import STANDARD_LINK, LinkSpec

SOURCE_SUFFIX = ".source"
INDEX_FLAG = "-fthinlto-index="
_COMMAND_SAMPLES = 500
_WITHOUT_LTO = (
    "the build uses -flto, but the standard link is without LTO, so these sizes are not those of "
    "your own link. shrink measures that link, if need be with --link_command."
)


@dataclasses.dataclass(frozen=True)
class Module:
    name: str
    bitcode: Path
    bitcode_bytes: int
    description: Description = dataclasses.field(repr=False, compare=False)
    edits: FlagEdits = dataclasses.field(repr=False, compare=False)

    @property
    def object_name(self) -> PurePosixPath:
        return PurePosixPath(self.name if self.name.endswith(".o") else f"{self.name}.o")

    @functools.cached_property
    def source(self) -> str:
        """The source's path. If the corpus lacks it, a guess at its last parts, or ""."""
        with contextlib.suppress(OSError):
            return os.fsdecode(self.bitcode.with_suffix(SOURCE_SUFFIX).read_bytes())
        with contextlib.suppress(UserError, OSError, ValueError):  # Compiling it reports the error.
            arguments = self.arguments()
            file_name = arguments[arguments.index("-main-file-name") + 1]
            # Most build systems mirror the sources' folders in those of the objects.
            return str(self.object_name.with_name(file_name))
        return ""

    def for_lto(self) -> "Module":
        """The module as an LTO build compiles it, to bitcode. Itself, if its build has no LTO."""
        bitcode = self.bitcode.with_suffix(".lto.bc")
        return dataclasses.replace(self, bitcode=bitcode) if bitcode.exists() else self

    def arguments(self) -> list[str]:
        """The arguments that make clang compile the module, without `-o`."""
        return self.command().arguments

    def command(self) -> named_files.Located:
        index = self.bitcode.with_suffix(".thinlto.bc")

        def fill(argument: str) -> str:
            """Fills in the two placeholders that ml-compiler-opt's commands may have."""
            argument = argument.replace("{context.module_full_path}", str(self.bitcode))
            return argument.replace("{context.thinlto_full_path}", str(index))

        override = self.description.global_command_override
        stored = self._stored_command() if override is None else list(map(fill, override))
        replace = {flag: fill(str(value)) for flag, value in self.edits.replace.items()}
        try:
            arguments = dataclasses.replace(self.edits, replace=replace).apply(stored)
        except UserError as error:
            raise UserError(f"{self.name}: {error}") from None
        lost: list[str] = []
        if override is None:
            in_corpus = self.bitcode.parents[: len(self.object_name.parts)]
            arguments, lost = named_files.locate(arguments, in_corpus)
        if "-cc1" not in arguments and "-c" not in arguments:
            arguments.append("-c")
        arguments += ["-x", "ir", str(self.bitcode)]
        if self.description.has_thinlto or (is_thinlto_back_end(stored) and index.exists()):
            arguments = [a for a in arguments if not a.startswith(INDEX_FLAG)]
            # The stored module already holds what ThinLTO imported into it.
            arguments += [f"{INDEX_FLAG}{index}", "-mllvm", "-thinlto-assume-merged"]
        added = map(fill, self.edits.add)
        return named_files.Located([*without_side_outputs(arguments), *added], lost)

    def _stored_command(self) -> list[str]:
        path = self.bitcode.with_suffix(".cmd")
        content = path.read_bytes()
        if not content.startswith(b"-cc1\0"):
            raise UserError(f"{path} is not a cc1 command. Run extract_ir again.")
        return [os.fsdecode(argument) for argument in content.split(b"\0") if argument]


@dataclasses.dataclass(frozen=True)
class Program:
    """Modules that are linked together, in link order."""

    name: str
    modules: tuple[Module, ...]
    # The build's own links of these modules. Without any, the standard link measures them.
    links: tuple[LinkSpec, ...] = STANDARD_LINK

    def part(self, names: Container[str]) -> "Program":
        """With only the modules of those names. A real link needs them all, so a part has none."""
        modules = tuple(module for module in self.modules if module.name in names)
        return self if len(modules) == len(self.modules) else Program(self.name, modules)

    def for_lto(self) -> "Program":
        return dataclasses.replace(self, modules=tuple(each.for_lto() for each in self.modules))

    @property
    def uses_lto(self) -> bool:
        """Whether a link uses LTO, and the corpus has the bitcode to repeat it with LTO."""
        wanted = any(spec.uses_lto for spec in self.links)
        return wanted and any(module.for_lto() is not module for module in self.modules)

    @property
    def uses_standard_link(self) -> bool:
        return self.links == STANDARD_LINK


@dataclasses.dataclass(frozen=True)
class Corpus:
    path: Path
    programs: tuple[Program, ...]
    link_warnings: tuple[str, ...] = ()
    # The modules that reach no product of the build, and so are in none of `programs`.
    skipped: tuple[Module, ...] = ()
    # The build's programs and shared libraries whose own links are not among the measures.
    unmeasured: tuple[str, ...] = ()
    # How many modules were left out for lack of time or memory.
    left_out: int = 0

    @property
    def is_sample(self) -> bool:
        return self.left_out > 0

    @property
    def modules(self) -> list[Module]:
        return [module for program in self.programs for module in program.modules]

    @property
    def uses_lto(self) -> bool:
        return any(program.uses_lto for program in self.programs)

    def lacks_lto_link(self) -> bool:
        """Whether the standard link measures modules that the build compiles with LTO."""
        unlinked = [m for each in self.programs if each.uses_standard_link for m in each.modules]
        return any(module.for_lto() is not module for module in _sample(unlinked))

    def warnings(self) -> list[str]:
        """Why its sizes may differ from the build's, as after a move to another machine."""
        lost: set[str] = set()
        for module in _sample(self.modules):
            with contextlib.suppress(UserError, OSError):  # Compiling it reports the error.
                lost.update(module.command().lost)
        return [*self.link_warnings, *[_WITHOUT_LTO] * self.lacks_lto_link()] + [
            f"compiling without {file}, which is gone, so the code may differ from the build's. "
            f"To use it, copy it into {self.path}."
            for file in sorted(lost)
        ]


def level_of(arguments: list[str]) -> str:
    """The -O flag that counts."""
    return ["-O0", *(a for a in arguments if a.startswith("-O"))][-1]


def own_level(arguments: list[str]) -> str | None:
    """The source's -O flag. None for a module of an LTO link, which has the link's flag."""
    is_merged = "-cc1" in arguments and "-main-file-name" not in arguments
    return None if is_merged or is_thinlto_back_end(arguments) else level_of(arguments)


def is_thinlto_back_end(arguments: list[str]) -> bool:
    return any(argument.startswith(INDEX_FLAG) for argument in arguments)


def _sample(modules: list[Module]) -> list[Module]:
    return modules[:: 1 + len(modules) // _COMMAND_SAMPLES]


def load(path: Path, edits: FlagEdits | None = None, links: bool = True) -> Corpus:
    """Reads a corpus. Each subfolder with a description of its own is a separate program.

    With `links`, a `links.json` beside a description divides its modules by the build's links.
    """
    path = path.resolve()
    description = Description.read(path)
    if description.global_command_override in ([], ["<UNSPECIFIED>"]):
        raise UserError(
            f'{path / FILE_NAME}: "global_command_override" has no compile flags.\n'
            '  Put the flags there, such as ["-c", "-Oz", "-ffunction-sections"].'
        )
    # Modules travel to workers, so they carry the description without its list of names.
    shared = dataclasses.replace(description, modules=[])

    @functools.cache
    def owner(folder: PurePosixPath) -> str:
        """The nearest subfolder around `folder` that has a description, or "" if none has."""
        if not folder.name:
            return ""
        return str(folder) if (path / folder / FILE_NAME).is_file() else owner(folder.parent)

    programs: dict[str, list[Module]] = {}
    for name in description.modules:
        bitcode = path / f"{name}.bc"
        # A missing file is that module's failure, which clang reports.
        size = bitcode.stat().st_size if bitcode.is_file() else 0
        module = Module(name, bitcode, size, shared, edits or FlagEdits())
        programs.setdefault(owner(PurePosixPath(name).parent), []).append(module)
    divided = []
    warnings: list[str] = []
    skipped: list[Module] = []
    unmeasured: list[str] = []
    for part, modules in sorted(programs.items()):
        modules.sort(key=lambda module: module.object_name)
        prefix = f"{part}/" if part else ""
        plan = (
            LinkPlan.read(path / part, {m.name for m in modules}, prefix) if links else LinkPlan()
        )
        divided += _divide(modules, plan, part or path.name, prefix)
        warnings += plan.warnings
        unmeasured += plan.unmeasured
        unwanted = set(plan.skipped_modules)
        skipped += [module for module in modules if module.name in unwanted]
    return Corpus(path, tuple(divided), tuple(warnings), tuple(skipped), tuple(unmeasured))


def _divide(modules: list[Module], plan: LinkPlan, name: str, prefix: str) -> list[Program]:
    """A program for each group of links, and one of the modules that are left."""
    programs = []
    taken = set(plan.skipped_modules)
    for specs in plan.groups():
        names = {module for spec in specs for module in spec.modules}
        taken |= names
        more = f" and {len(specs) - 1} more" if len(specs) > 1 else ""
        if linked := tuple(module for module in modules if module.name in names):
            programs.append(Program(prefix + specs[-1].name + more, linked, specs))
    if rest := tuple(module for module in modules if module.name not in taken):
        programs.append(Program(f"{prefix}other modules" if programs else name, rest))
    return programs
