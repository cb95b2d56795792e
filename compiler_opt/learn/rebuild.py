"""Modules that were compiled before, compiled and linked again under another network."""

import concurrent.futures
import math
from collections.abc import Sequence

from compiler_opt.build.executor import Executor
from compiler_opt.build.runner import Compiled, Job, Record
from compiler_opt.corpus.corpus import Program
from compiler_opt.policy.network import Network
from compiler_opt.process.cancellation import ProcessFailed

# A network that makes a compile this much slower, or its questions this many more, has blown it up.
_GROWTH = 10
_GRACE_SECONDS = 10
_GRACE_DECISIONS = 2000


class Rebuild:
    """It compiles from its creation on. `base` must hold the features of its decisions."""

    def __init__(
        self, pool: Executor, base: Sequence[Compiled], network: Network, record: Record
    ) -> None:
        self._pool = pool
        self.compiles = list(base)
        self.failures: list[Compiled] = []
        names = pool.toolchain.features
        # Clang is deterministic: where every answer stays, so does the object.
        jobs = {
            index: Job(
                compiled.module,
                network,
                record=record,
                timeout=_GRACE_SECONDS + _GROWTH * compiled.seconds,
                max_decisions=_GRACE_DECISIONS + _GROWTH * len(compiled.decisions),
            )
            for index, compiled in enumerate(base)
            if not network.agrees(names, compiled.decisions.features, compiled.decisions.inlined)
        }
        self._futures = dict(zip(jobs, pool.submit(list(jobs.values())), strict=True))

    def wait(self, seconds: float) -> bool:
        """Whether the compiles ended in time. If not, those that have yet to start never will."""
        timeout = max(seconds, 0) if math.isfinite(seconds) else None
        if late := concurrent.futures.wait(self._futures.values(), timeout).not_done:
            for future in late:
                future.cancel()
            return False
        for index, future in self._futures.items():
            if (compiled := future.result()).ok:
                self.compiles[index] = compiled
            else:
                self.failures.append(compiled)
        return True

    def size(self, program: Program) -> int | None:
        """The linked size, after `wait`. A module that failed keeps its old object."""
        # A real link needs all its modules.
        whole = len(self.compiles) == len(program.modules)
        try:
            return self._pool.link(self.compiles, program.links if whole else ()).size
        except ProcessFailed:
            return None  # As when the image outgrew its memory region.
