"""Builds and links the user's program in scratch, with flags added."""

import concurrent.futures
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence

from compiler_opt.advice.size_flags import SizeFlag
from compiler_opt.build.builder import Builder
from compiler_opt.build.linker import objects_of
from compiler_opt.clang import driver_jobs
from compiler_opt.clang.build_object import BuildObject
from compiler_opt.clang.driver_command import DriverCommand
from compiler_opt.corpus import front_end
from compiler_opt.corpus.corpus import Corpus, Module, Program
from compiler_opt.link import link, linker_command, sizes
from compiler_opt.link.spec import LinkSpec


class Rebuilder:
    """Its methods raise `ProcessFailed` if the program does not build."""

    def __init__(self, builder: Builder, corpus: Corpus, built: Mapping[str, BuildObject]) -> None:
        """`built` are the build's compiles, by module."""
        self._manager, self._toolchain = self._tools = builder.manager, builder.toolchain
        self._workers = builder.workers
        self._programs = [each.for_lto() if each.uses_lto else each for each in corpus.programs]
        self._built = built
        self._jobs: dict[tuple[str, ...], set[str]] = {}
        self._is_lld = functools.cache(functools.partial(linker_command.is_lld, self._manager))

    def modules_changed_by(self, flags: Sequence[SizeFlag]) -> list[Module]:
        """Those whose compile does not already do what the flags ask."""
        return [
            module
            for program in self._programs
            if (added := _compile_flags(flags, program))
            for module in program.modules
            if self._job(module, added) != self._job(module, [])
        ]

    def changes_a_link(self, flag: SizeFlag) -> bool:
        wanted = set(flag.linker_options)
        return any(not wanted <= set(spec.words) for spec in self._links(flag))

    def needs_other_linker(self, flag: SizeFlag) -> bool:
        return flag.needs_lld and not all(self._is_lld(spec.linker) for spec in self._links(flag))

    def size(self, flags: Sequence[SizeFlag] = ()) -> int:
        """The linked size of all programs."""
        changed, total = {each.name for each in self.modules_changed_by(flags)}, 0
        for program in self._programs:
            added = _compile_flags(flags, program)
            modules = [each for each in program.modules if each.name in changed]
            objects = self._plain | self._each(functools.partial(self._compile, added), modules)
            specs = [self._with(flags, spec, program) for spec in program.links]
            with link.images(*self._tools, objects_of(program, objects), specs) as images:
                total += sum(each.total for each in sizes.measure(*self._tools, images))
        return total

    @functools.cached_property
    def _plain(self) -> dict[str, bytes]:
        modules = (module for each in self._programs for module in each.modules)
        return self._each(self._from_corpus, modules)

    def _from_corpus(self, module: Module, added: Sequence[str] = ()) -> bytes:
        """This spares the front end. `added` are words for cc1."""
        words = module.arguments()
        if "-emit-llvm-bc" in added:
            words.remove("-emit-obj")
        command = [str(self._toolchain.clang), *words, *added, "-w", "-o", "-"]
        return self._manager.run(command, cwd=self._manager.scratch)

    def _links(self, flag: SizeFlag) -> list[LinkSpec]:
        return [spec for each in self._programs if _takes(each, flag) for spec in each.links]

    def _each(self, make: Callable[[Module], bytes], modules: Iterable[Module]) -> dict[str, bytes]:
        """The first failure ends it."""
        largest_first = sorted(modules, key=lambda module: -module.bitcode_bytes)
        with concurrent.futures.ThreadPoolExecutor(self._workers) as pool:
            made = pool.map(make, largest_first)
            return {module.name: each for module, each in zip(largest_first, made, strict=True)}

    def _command(self, module: Module) -> tuple[DriverCommand, list[str], str]:
        """Its command, that command's flags, and its source's language."""
        item = self._built[module.name]
        assert item.command, "a compilation database has a command for each object"
        language = item.command.sources.get(item.subject, "none")
        return item.command, front_end.own_flags(item.command), language

    def _job(self, module: Module, added: Sequence[str]) -> set[str]:
        """The words of the cc1 command. Most modules have the same flags."""
        command, flags, language = self._command(module)
        words = (*flags, *added, "-###", "-c", "-x", language, "/dev/null")
        if (key := (command.compiler, *words)) not in self._jobs:
            printed = driver_jobs.ask(self._manager, command, [*words, "-Qunused-arguments"])
            self._jobs[key] = {word for job in driver_jobs.parse(printed, ' "') for word in job}
        return self._jobs[key]

    def _compile(self, added: Sequence[str], module: Module) -> bytes:
        plain, job = self._job(module, []), self._job(module, added)
        if "-emit-obj" in plain and front_end.gives_same_code(plain, job):
            return self._from_corpus(module, sorted(job - plain))
        command, flags, language = self._command(module)
        words = [command.compiler, *flags, *added, "-Qunused-arguments", "-fno-color-diagnostics"]
        with self._manager.scratch_folder() as folder:
            words += [f"-fmodules-cache-path={folder}", "-o", f"{folder}/module.o", "-c"]
            words += ["-x", language, self._built[module.name].subject]
            self._manager.run(words, cwd=command.directory, env=command.environment)
            return (folder / "module.o").read_bytes()

    def _with(self, flags: Sequence[SizeFlag], spec: LinkSpec, program: Program) -> LinkSpec:
        for flag in (each for each in flags if each.link and _takes(program, each)):
            if flag.needs_lld and not self._is_lld(spec.linker):
                spec = spec.with_options(linker=self._toolchain.linker)
            spec = spec.with_options(*flag.linker_options)
            if flag.uses_lto:
                spec = spec.with_options(*self._lto_options(flag, program.modules[0]))
        return spec

    def _lto_options(self, flag: SizeFlag, module: Module) -> list[str]:
        """What clang tells lld of the target, when it links with the compile flags and `flag`."""
        command, flags, _ = self._command(module)
        words = [command.compiler, *flags, "-fuse-ld=lld", *flag.link.split(), "module.o"]
        job = linker_command.resolve(self._manager, DriverCommand(words, command.directory))
        return [word for word in job.arguments if word.startswith("--plugin-opt=")]


def _takes(program: Program, flag: SizeFlag) -> bool:
    """A flag for the link means nothing to the standard link. wasm-ld has few of them."""
    is_elf = all("wasm-ld" not in spec.linker for spec in program.links)
    return not flag.link or (not program.uses_standard_link and is_elf)


def _compile_flags(flags: Sequence[SizeFlag], program: Program) -> list[str]:
    return [word for flag in flags if _takes(program, flag) for word in flag.compile.split()]
