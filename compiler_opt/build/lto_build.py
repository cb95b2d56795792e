"""Builds programs with LTO, as the user's build does through the launcher."""

import contextlib
import dataclasses
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import compiler_opt
from compiler_opt.build.deployed import Deployed
from compiler_opt.build.executor import Executor
from compiler_opt.build.progress import Progress
from compiler_opt.build.runner import Job, Outcome
from compiler_opt.corpus.corpus import Module, Program
from compiler_opt.link import link
from compiler_opt.process.cancellation import ProcessFailed, TimedOut

_LAUNCHER = Path(compiler_opt.__file__).with_name("launcher") / "main.py"


def compile_all(
    pool: Executor, modules: Sequence[Module], policy: Deployed | None, observer: Progress
) -> dict[str, bytes]:
    """The objects by module name. Raises `ProcessFailed`, since a real link needs them all."""
    jobs = [policy.job(module) if policy else Job(module, None) for module in modules]
    objects = {}
    for compiled in pool.results(jobs, observer):
        if not compiled.ok:
            kind = TimedOut if compiled.outcome is Outcome.TIMED_OUT else ProcessFailed
            raise kind(f"{compiled.module.name}: {compiled.problem}")
        objects[compiled.module.name] = compiled.object
    return objects


def launcher(policy: Path) -> tuple[str, ...]:
    """The words that apply a policy directory to the command after them."""
    return sys.executable, str(_LAUNCHER), f"--policy_path={policy.absolute()}"


def images(
    pool: Executor, program: Program, objects: Mapping[str, bytes], policy: Path | None
) -> contextlib.AbstractContextManager[list[Path]]:
    """Runs the program's real links, through the launcher if there is a policy directory."""
    words = launcher(policy) if policy else ()
    recipes = [dataclasses.replace(recipe, launcher=words) for recipe in program.links]
    return link.images(pool.manager, pool.toolchain, objects, recipes)
