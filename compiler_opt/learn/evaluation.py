"""How a policy does on the programs of a corpus."""

import dataclasses
import json
import statistics
from collections.abc import Sequence
from pathlib import Path

from compiler_opt.process import atomic

HISTORY = "history.json"

# Growing one program outweighs shrinking another by as much.
_HARM_FACTOR = 4
# The history is written anew each round, so it holds about this many programs' sizes at most.
_HISTORY_ROWS = 5000

# Where a policy is from, if training did not make it.
CLONE = "the cloned heuristic"
WARM_START = "the warm start"
FIRST_GUESS = "the bundled network"
KEPT = "an earlier run's policy"


@dataclasses.dataclass(frozen=True)
class ProgramResult:
    name: str
    baseline_bytes: int
    policy_bytes: int
    # The modules that gave no labels, linked by themselves.
    held_out_baseline_bytes: int = 0
    held_out_policy_bytes: int = 0
    held_out_modules: int = 0

    @property
    def gain(self) -> float:
        return 1 - self.policy_bytes / self.baseline_bytes


@dataclasses.dataclass(frozen=True)
class Evaluation:
    programs: tuple[ProgramResult, ...]
    # When it was measured, and the compiles that had ended when it last learned.
    seconds: float
    compiles: int
    # What the policy is, if training did not make it.
    is_start: str | None
    # Whether the sizes are those of a sample of the modules.
    sampled: bool = False

    @property
    def gain(self) -> float:
        return statistics.fmean(program.gain for program in self.programs)

    @property
    def total_gain(self) -> float:
        """Unlike in `gain`, a large program counts for more than a small one."""
        before = sum(program.baseline_bytes for program in self.programs)
        return 1 - sum(program.policy_bytes for program in self.programs) / before

    @property
    def score(self) -> float:
        """What makes a policy the best: the mean gain, with losses counted several times."""
        gains = [program.gain for program in self.programs]
        return statistics.fmean(gain if gain > 0 else _HARM_FACTOR * gain for gain in gains)


def write_history(root: Path, candidates: Sequence[Evaluation], best: Evaluation) -> None:
    """The policies that this run measured, thinned if many, and the index of the saved one."""
    step = 1 + len(candidates) * len(best.programs) // _HISTORY_ROWS
    ends = (best, candidates[-1])
    candidates = [each for n, each in enumerate(candidates) if n % step == 0 or each in ends]
    history = {
        "version": 1,
        "best": candidates.index(best),
        "candidates": list(map(dataclasses.asdict, candidates)),
    }
    atomic.write(root / HISTORY, json.dumps(history, indent=1) + "\n")
