"""Paired builds: a base, and the same again with some decisions changed."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from compiler_opt.rollout import credit
from compiler_opt.rollout.build import Build
from compiler_opt.rollout.deployed import Deployed
from compiler_opt.rollout.explore import Flip
from compiler_opt.rollout.pool import Pool
from compiler_opt.rollout.runner import Record

FOR_CREDIT = Record.FEATURES | Record.SYMBOLS


@dataclasses.dataclass(frozen=True)
class Finding:
    """What changing the decisions about one callee saved. Negative if the program grew."""

    callee: int
    inline: bool
    rows: np.ndarray  # Of the changed build.
    credit: credit.Credit


def compare(before: Build, after: Build, changed: np.ndarray) -> list[Finding]:
    """`changed` marks the rows of `after` that were decided differently on purpose."""
    callers, callees, inlined = map(after.column, ("callers", "callees", "inlined"))
    groups: dict[tuple[int, bool], list[int]] = {}
    for row in np.flatnonzero(changed).tolist():
        groups.setdefault((int(callees[row]), bool(inlined[row])), []).append(row)
    changes = {
        cause: credit.Change(callers[rows].tolist(), cause[:1]) for cause, rows in groups.items()
    }
    credits = credit.assign(
        changes, before.linked.layout, after.linked.layout, (before.graph, after.graph)
    )
    return [Finding(*cause, np.array(rows), credits[cause]) for cause, rows in groups.items()]


class Trial:
    """A build of `base` with `flips`. It compiles in the background from its creation."""

    def __init__(self, pool: Pool, base: Build, policy: Deployed, flips: Sequence[Flip]) -> None:
        self.base = base
        self.flips = flips
        self._pool = pool
        overrides = {key: flip.inline for flip in flips for key in flip.keys}
        # Only modules that hold a flipped site can come out differently.
        hit = np.isin(base.keys, np.fromiter(overrides, np.int64)).any(axis=1)
        affected = [index for index, rows in enumerate(base.by_module(hit)) if rows.any()]
        changed = policy.overriding(overrides)
        jobs = [changed.job(base.compiles[index].module, FOR_CREDIT) for index in affected]
        self._futures = dict(zip(affected, pool.submit(jobs), strict=True))

    def finish(self) -> tuple[Build, list[Finding]]:
        compiles = list(self.base.compiles)
        for index, future in self._futures.items():
            # A flip that crashes clang or blows up the compile teaches nothing about that module.
            if (compiled := future.result()).ok:
                compiles[index] = compiled
        build = Build.link(self._pool, compiles, self.base.recipes)
        return build, compare(self.base, build, build.column("overridden"))

    def savings(self, build: Build, findings: Sequence[Finding]) -> list[float]:
        """What each of the flips saved."""
        owners = {key: index for index, flip in enumerate(self.flips) for key in flip.keys}
        savings = [0.0] * len(self.flips)
        for finding in findings:
            for key in build.keys[finding.rows[0]].tolist():
                if key in owners:
                    savings[owners[key]] += finding.credit.saved
                    break
        return savings
