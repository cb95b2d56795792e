"""Paired builds: a base, and the same again with some decisions changed."""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np

from compiler_opt.build.build import Build
from compiler_opt.build.deployed import Deployed
from compiler_opt.build.executor import Executor
from compiler_opt.build.linker import Linker
from compiler_opt.build.runner import FOR_CREDIT, Compiled
from compiler_opt.policy import sites
from compiler_opt.process.cancellation import ProcessFailed
from compiler_opt.search import credit
from compiler_opt.search.inlining import Flip

# A flip that makes a compile this much slower, or doubles its questions, has blown it up.
_SLOWDOWN = 10
_GRACE_SECONDS = 10
_GRACE_DECISIONS = 2000


def patience(compiled: Compiled) -> float:
    """The seconds that the same module gets under other decisions."""
    return _GRACE_SECONDS + _SLOWDOWN * compiled.seconds


@dataclasses.dataclass(frozen=True)
class CalleeCredit:
    """What changing the decisions about one callee saved. Negative if the program grew."""

    callee: int
    inline: bool
    rows: np.ndarray  # Of the changed build.
    credit: credit.Credit


def compare(before: Build, after: Build, changed: np.ndarray) -> list[CalleeCredit]:
    """`changed` marks the rows of `after` that were decided differently on purpose."""
    callers, callees, inlined = map(after.column, ("callers", "callees", "inlined"))
    groups: dict[tuple[int, bool], list[int]] = {}
    for row in np.flatnonzero(changed).tolist():
        groups.setdefault((int(callees[row]), bool(inlined[row])), []).append(row)
    changes = {
        cause: credit.Change(callers[rows].tolist(), cause[:1]) for cause, rows in groups.items()
    }
    credits = _assign(changes, before, after)
    return [CalleeCredit(*cause, np.array(rows), credits[cause]) for cause, rows in groups.items()]


class Trial:
    """A build of `base`, which `policy` made, with `flips`. It compiles from its creation on."""

    def __init__(
        self,
        pool: Executor,
        base: Build,
        policy: Deployed,
        flips: Sequence[Flip],
        sealed: bool = False,
    ) -> None:
        """`sealed` is for results that another process will `conclude`."""
        self.base = base
        self.flips = flips
        self._pool = pool
        self._standing = policy.exceptions.sites
        flipped = {key: inline for flip in flips for key, inline in flip.answers.items()}
        hits = base.has_key(np.fromiter(flipped, np.int64))
        # A finer exception would outrank the flip, so it goes.
        outranking = set()
        if self._standing:
            outranking = set(base.keys[np.logical_or.accumulate(hits, axis=1)].tolist())
        kept = {key: inline for key, inline in self._standing.items() if key not in outranking}
        self.policy = policy.with_exceptions(sites=kept | flipped)
        # Only modules that hold a flipped site can come out differently.
        affected = [index for index, rows in enumerate(base.by_module(hits)) if rows.any()]
        jobs = [
            dataclasses.replace(
                self.policy.job(compiled.module, FOR_CREDIT),
                timeout=patience(compiled),
                max_decisions=_GRACE_DECISIONS + 2 * len(compiled.decisions),
                sealed=sealed,
                scope=None,  # A module with decisions is inside it.
            )
            for compiled in (base.compiles[index] for index in affected)
        ]
        self._futures = dict(zip(affected, pool.submit(jobs), strict=True))
        # Whether the build that `finish` gives is exactly what `self.policy` makes.
        self.complete = False

    @property
    def seconds_left(self) -> float:
        waiting = (index for index, future in self._futures.items() if not future.done())
        return sum(self.base.compiles[index].seconds for index in waiting)

    def take_results(self) -> dict[int, Compiled]:
        """Waits for the compiles, and lets go of them. They go by their index in `base`."""
        results = {index: future.result() for index, future in self._futures.items()}
        self._futures = {}
        return results

    def finish(self) -> tuple[Build, list[CalleeCredit]]:
        results = {index: future.result() for index, future in self._futures.items()}
        build, findings = conclude(self._pool, self.base, self._standing, results)
        self.complete = build is not self.base and all(each.ok for each in results.values())
        return build, findings

    def credits(self, build: Build, findings: Sequence[CalleeCredit]) -> list[credit.Credit]:
        """What each of the flips saved, given the result of `finish`."""
        return credits(self.base, self.flips, build, findings)


def conclude(
    linker: Linker, base: Build, standing: sites.Overrides, results: Mapping[int, Compiled]
) -> tuple[Build, list[CalleeCredit]]:
    """Links a trial's compiles. `standing` are the exceptions that `base` had."""
    compiles = list(base.compiles)
    for index, compiled in results.items():
        # A flip that crashes clang or blows up the compile teaches nothing about that module.
        if compiled.ok:
            compiles[index] = compiled.unsealed()
    try:
        build = Build.link(linker, compiles, base.programs)
    except ProcessFailed:
        return base, []  # As when the image outgrew its memory region.
    inlined = build.column("inlined")
    before = sites.answers(build.keys, standing, inlined ^ build.column("overridden"))
    return build, compare(base, build, before != inlined)


def credits(
    base: Build, flips: Sequence[Flip], build: Build, findings: Sequence[CalleeCredit]
) -> list[credit.Credit]:
    """What each of `flips` saved, given the result of `conclude`."""
    owners = {key: index for index, flip in enumerate(flips) for key in flip.answers}
    callers = build.column("callers")
    changes: list[tuple[set[int], set[int]]] = [(set(), set()) for _ in flips]
    for finding in findings:
        for row, keys in zip(finding.rows, build.keys[finding.rows, ::-1].tolist(), strict=True):
            if (owner := next((owners[key] for key in keys if key in owners), None)) is not None:
                changes[owner][0].add(int(callers[row]))
                changes[owner][1].add(finding.callee)
    by_flip = dict(enumerate(credit.Change(*change) for change in changes))
    return list(_assign(by_flip, base, build).values())


def _assign(
    changes: Mapping[credit.Cause, credit.Change], before: Build, after: Build
) -> dict[credit.Cause, credit.Credit]:
    return credit.assign(changes, before.layout, after.layout, (before.graph, after.graph))
