"""What the search needs to know about a kind of change. `kinds` lists them."""

import abc
import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from compiler_opt.build.build import Build
from compiler_opt.policy.notes import Choice
from compiler_opt.policy.policy import Policy
from compiler_opt.search.credit import Reach

# One change counts for at most this many bytes in what a proposer learns from it.
MOST_SAVED = 200


@dataclasses.dataclass(frozen=True)
class Change(abc.ABC):
    """A small edit to a policy. Functions are named by their symbol ids.

    A trial has thousands, so a kind applies and traces all of its changes in one call. The builder
    works out which modules they reach.
    """

    # Whether it replaces any other change of its kind to the same functions.
    is_exclusive: ClassVar[bool] = False
    # Whether the copies of `functions` that were inlined elsewhere stay as they are.
    only_themselves: ClassVar[bool] = False

    # The functions whose code it may alter. Two changes that share none can be credited apart.
    functions: frozenset[int]
    # Those among them that it may remove from the program, or bring back.
    may_remove: frozenset[int]

    @classmethod
    @abc.abstractmethod
    def apply(cls, changes: Sequence[Any], policy: Policy, base: Build) -> Policy:
        """`policy` with changes that were proposed for `base`."""

    @classmethod
    def trace(cls, changes: Sequence[Any], base: Build, build: Build) -> list[Reach]:
        """What each change did reach in `build`. A kind may know better than `functions`."""
        if cls.only_themselves:
            return [Reach((), (), change.functions) for change in changes]
        return [Reach(change.functions, change.may_remove) for change in changes]

    @property
    def choices(self) -> Sequence[Choice]:
        """What it adds to the policy, for the notes on what each saved."""
        return ()

    def includes(self, other: "Change") -> bool:
        """Whether making this change makes `other` too."""
        return self == other


class Winner(NamedTuple):
    """A change that paid in a trial, and has yet to be confirmed."""

    change: Change
    saved: float


class Proposer:
    """Thinks up changes of one kind for one program, and learns from how they did."""

    # As --kinds spells it.
    name: str
    kind: ClassVar[type[Change]]

    def propose(
        self, base: Build, rng: np.random.Generator, taken: Sequence[Change] = ()
    ) -> Sequence[Change]:
        """Changes for one trial. None reaches a function of another, or of those in `taken`."""
        raise NotImplementedError

    def record(self, change: Any, saved: float) -> None:
        """Notes the bytes that a trial credited to one of its changes.

        They are minus infinity if the guard suspects it.
        """

    def to_confirm(self, winners: Sequence[Winner], base: Build) -> Sequence[Winner]:
        """What to build of its winners. A kind whose changes only pay together joins them here."""
        return winners

    def age(self, factor: float) -> None:
        """The base has changed, so what was recorded counts for less."""

    def to_arrays(self, prefix: str = "") -> dict[str, np.ndarray]:
        """What a later run goes on from. No two kinds use the same names."""
        return {}

    def restore(self, arrays: Mapping[str, np.ndarray], prefix: str = "") -> None:
        """`arrays` may lack this kind's."""


def by_kind(changes: Sequence[Change]) -> dict[type[Change], list[int]]:
    """The positions of each kind's changes."""
    positions: dict[type[Change], list[int]] = {}
    for position, change in enumerate(changes):
        positions.setdefault(type(change), []).append(position)
    return positions


def applied(changes: Sequence[Change], base: Build) -> Policy:
    policy = base.policy
    for kind, positions in by_kind(changes).items():
        policy = kind.apply([changes[position] for position in positions], policy, base)
    return policy


def all_functions(changes: Sequence[Change]) -> frozenset[int]:
    return frozenset(itertools.chain.from_iterable(change.functions for change in changes))
