"""One build with many changes, and what each of them saved."""

import dataclasses
from collections.abc import Sequence

from compiler_opt.build.build import Build
from compiler_opt.build.builder import UnlinkedBuild
from compiler_opt.build.linker import Linker
from compiler_opt.search import credit
from compiler_opt.search.change import Change, by_kind
from compiler_opt.search.credit import Credit, Reach


@dataclasses.dataclass(frozen=True)
class Trial:
    """To run one, start `change.applied(changes, base)` in the builder, and `conclude` that."""

    base: Build
    changes: Sequence[Change]
    # None if the link failed.
    build: Build | None
    # Whether every module compiled. One that did not keeps its old object, and teaches nothing.
    is_complete: bool

    @classmethod
    def conclude(
        cls, linker: Linker, unlinked: UnlinkedBuild, changes: Sequence[Change]
    ) -> "Trial":
        return cls(unlinked.base, changes, unlinked.link(linker), not unlinked.failures)

    def credits(self) -> list[Credit]:
        """One for each change."""
        if not self.build:
            return [Credit() for _ in self.changes]
        reaches: dict[int, Reach] = {}
        for kind, positions in by_kind(self.changes).items():
            traced = kind.trace([self.changes[each] for each in positions], self.base, self.build)
            reaches.update(zip(positions, traced, strict=True))
        credits = credit.between(reaches, self.base, self.build)
        return [credits[position] for position in range(len(self.changes))]
