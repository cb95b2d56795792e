"""Spares the middle end in compiles that change only how machine code is generated."""

import dataclasses
from collections.abc import Sequence

from compiler_opt.build.back_end import EMIT_OBJECT
from compiler_opt.build.executor import Executor
from compiler_opt.build.runner import Compiled, Decisions, Job
from compiler_opt.policy.policy import Policy


class OptimizedBitcode:
    """Each module's bitcode as the middle end leaves it, for its latest compile that was asked for.

    A compile is known by its `decisions`, which those that start from its bitcode take over.
    """

    def __init__(self, executor: Executor) -> None:
        self._executor = executor
        self._known: dict[str, tuple[Decisions, bytes]] = {}

    def of(self, compiles: Sequence[Compiled], policy: Policy) -> list[bytes]:
        """Empty for a compile whose object does not come out the same from its bitcode."""
        new = [c for c in compiles if self._known.get(c.module.name, [None])[0] is not c.decisions]
        self._known |= {each.module.name: (each.decisions, b"") for each in new}
        new = [each for each in new if EMIT_OBJECT in each.module.arguments()]
        jobs = [
            dataclasses.replace(
                Job.under(policy, each.module),
                choices=each.choices,
                trusts_numbers=True,
                emits_bitcode=True,
            )
            for each in new
        ]
        checks = []
        for old, future in zip(new, self._executor.submit(jobs), strict=True):
            if bitcode := future.result().object:
                job = Job(old.module, choices=old.choices, listing=old.listing, optimized=bitcode)
                checks.append((old, bitcode, self._executor.submit([job])[0]))
        for old, bitcode, future in checks:
            if future.result().object == old.object:
                self._known[old.module.name] = (old.decisions, bitcode)
        return [self._known[each.module.name][1] for each in compiles]
