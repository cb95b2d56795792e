"""Links compiled modules and reads the result, on the calling thread."""

import contextlib
import dataclasses
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import compiler_opt
from compiler_opt.build.build import Build
from compiler_opt.build.runner import Compiled
from compiler_opt.clang.toolchain import Toolchain
from compiler_opt.corpus.corpus import Program
from compiler_opt.link import image, link
from compiler_opt.policy.directory import PolicyDirectory
from compiler_opt.policy.policy import Policy
from compiler_opt.process.cancellation import CancellationManager

_LAUNCHER = Path(compiler_opt.__file__).with_name("launcher") / "main.py"


def launcher(policy: PolicyDirectory) -> tuple[str, ...]:
    """The words that apply a policy to the command after them."""
    return sys.executable, str(_LAUNCHER), f"--policy_path={Path(policy).absolute()}"


@dataclasses.dataclass(frozen=True)
class Linker:
    """Its methods raise `ProcessFailed` if a link fails, as when an image outgrows its memory."""

    manager: CancellationManager
    toolchain: Toolchain

    def link(
        self, policy: Policy, programs: Sequence[Program], compiles: Sequence[Compiled]
    ) -> Build:
        """Links each program from those of its modules that are among `compiles`."""
        made = {compiled.module.name: compiled.object for compiled in compiles}
        programs = [program.part(made) for program in programs]
        linked = [
            link.link(self.manager, self.toolchain, objects_of(program, made), program.links)
            for program in programs
        ]
        sizes = tuple(each.size for each in linked)
        layout = image.merge([each.layout for each in linked])
        return Build(policy, programs, compiles, sizes, layout, self.toolchain.features)

    def images(
        self, program: Program, objects: Mapping[str, bytes], in_link: PolicyDirectory | None = None
    ) -> contextlib.AbstractContextManager[list[Path]]:
        """With `in_link`, the links run through the launcher, as in the user's LTO build."""
        words = launcher(in_link) if in_link else ()
        links = [dataclasses.replace(each, launcher=words) for each in program.links]
        return link.images(self.manager, self.toolchain, objects, links)


def objects_of(program: Program, objects: Mapping[str, bytes]) -> dict[str, bytes]:
    """In link order."""
    return {module.name: objects[module.name] for module in program.modules}
