"""Builds programs with LTO, as the user's build does through the launcher."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from compiler_opt.corpus import back_ends
from compiler_opt.corpus.corpus import Module, Program
from compiler_opt.errors import UserError
from compiler_opt.link import link, sizes
from compiler_opt.link.lto_options import Unsupported
from compiler_opt.policy import link_policy
from compiler_opt.process.cancellation import ProcessFailed, TimedOut
from compiler_opt.rollout.deployed import Deployed
from compiler_opt.rollout.pool import Pool
from compiler_opt.rollout.runner import Job, Outcome
from compiler_opt.rollout.watch import Observer


def link_policy_of(folder: Path | None, own: Deployed, pool: Pool) -> Deployed | None:
    """What decides inside links under the policy `own`, which was loaded from `folder`."""
    if folder is None:
        return own
    inner = link_policy.folder_of(str(folder))
    return Deployed.load(Path(inner), pool.toolchain.features) if inner else None


def compile_all(
    pool: Pool, modules: Sequence[Module], policy: Deployed | None, observer: Observer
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


def linked_size(pool: Pool, program: Program, objects: Mapping[str, bytes]) -> int:
    with link.images(pool.manager, pool.toolchain, objects, program.links) as paths:
        return sum(size.total for size in sizes.measure(pool.manager, pool.toolchain, paths))


@contextlib.contextmanager
def images(
    pool: Pool,
    program: Program,
    objects: Mapping[str, bytes],
    policy: Deployed | None,
    observer: Observer,
) -> Iterator[tuple[list[Path], bool]]:
    """Yields an image per link, and whether `policy` decided inside the links."""
    decided = False
    with pool.manager.scratch_folder() as folder:
        try:
            if policy:
                inner = back_ends.extract(
                    pool.manager, pool.toolchain.clang, [program], objects, folder
                )
                objects = compile_all(pool, inner.modules, policy, observer)
                program, decided = inner.programs[0], True
        except Unsupported as cause:
            observer.say(f"The policy does not decide inside the link of {program.name}: {cause}.")
        except ProcessFailed as failure:
            raise UserError(f"the LTO link of {program.name} fails: {failure}") from None
    with link.images(pool.manager, pool.toolchain, objects, program.links) as paths:
        yield paths, decided
