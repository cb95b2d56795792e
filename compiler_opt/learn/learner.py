"""What the training loop asks of a way to learn."""

import abc
from collections.abc import Iterator, Sequence
from typing import ClassVar

from compiler_opt.build.builder import Builder
from compiler_opt.build.time_plan import Budget
from compiler_opt.learn.checkpoint import Checkpoint
from compiler_opt.learn.program_state import ProgramState
from compiler_opt.settings import Settings

# Points for TensorBoard, by tag.
Scalars = dict[str, float]


class Learner(abc.ABC):
    """Each `budget` is the time that may go to learning. The last measure has its own."""

    # What the user's settings call a round.
    unit: ClassVar[str]
    # It takes the sample of a large corpus that trials could learn from in this share of the time.
    sample_share: ClassVar[float] = 1
    # The share of each program's modules that it does not learn from.
    held_out_fraction: float = 0
    # Where it stands. The loop sets this first, and stores it after each round.
    checkpoint: Checkpoint

    def __init__(self, builder: Builder, settings: Settings, seed: int) -> None:
        self._builder = builder
        self._names = builder.toolchain.features
        self._settings = settings
        self._seed = seed

    @staticmethod
    @abc.abstractmethod
    def limit_in(settings: Settings) -> int | None:
        """How many rounds the user asks for in all."""

    @abc.abstractmethod
    def prepare(self, programs: Sequence[ProgramState], saved: Checkpoint | None) -> None:
        """Called once the programs have their first builds, before there is a network."""

    def keep_workers_busy(self, budget: Budget) -> None:  # noqa: B027 (it is optional)
        """May start work that needs no network, while the first one is being cloned."""

    @abc.abstractmethod
    def plan_round(self, budget: Budget) -> Sequence[ProgramState] | None:
        """The programs to measure at the start of the next round. None if there is no time."""

    @abc.abstractmethod
    def step(self, measured: Iterator[ProgramState], budget: Budget) -> Scalars:
        """Runs the round, and moves `checkpoint` on.

        Those programs are being built under the current network. `measured` yields each when it
        is ready, and must be read to its end.
        """

    def finish(self) -> Scalars:
        """May learn from work that the last round left running."""
        return {}
