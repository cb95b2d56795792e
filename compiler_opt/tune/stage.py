"""One corpus to improve, in a folder and a share of the time of its own."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from pathlib import Path

from compiler_opt.build.baseline import Baseline, levels_for
from compiler_opt.build.build import Build
from compiler_opt.build.executor import Executor
from compiler_opt.build.progress import Budget, Progress
from compiler_opt.build.runner import Compiled
from compiler_opt.corpus.corpus import Corpus
from compiler_opt.link.checks import Inspection
from compiler_opt.policy.exceptions_file import DEFAULT_STACK_GROWTH
from compiler_opt.policy.scope import Scope


@dataclasses.dataclass(frozen=True)
class Stage:
    corpus: Corpus
    output: Path
    budget: Budget
    observer: Progress
    # Whether the budget must also pay for evaluating the result.
    then_evaluate: bool = False
    # Whether to measure only as many modules as the budget allows.
    may_sample: bool = False
    # Whether the corpus itself lacks some of the program's modules.
    partial: bool = False
    # Whether the modules are those inside an LTO link.
    in_link: bool = False
    # Whether this is one of the two stages of an LTO build.
    with_lto: bool = False
    may_train: bool = True
    # The build's compiles that gave no module: each one's object, and its source.
    not_extracted: Mapping[str, str] = dataclasses.field(default_factory=dict)
    # Where the policy may act, if not simply at the corpus's own levels.
    given_scope: Scope | None = None
    max_stack_growth: float = DEFAULT_STACK_GROWTH
    # By program name: the real plain link, where this corpus's link only imitates it.
    real_links: Mapping[str, Inspection] = dataclasses.field(default_factory=dict)
    # Called with the build of each policy that tuning has saved.
    on_best: Callable[[Build], None] = lambda build: None

    @functools.cached_property
    def scope(self) -> Scope:
        return self.given_scope or Scope(levels_for(self.corpus))

    def baseline(self, pool: Executor) -> Baseline:
        # A sample that the whole budget could only just learn from would leave none to tune it.
        share = Budget(self.budget.remaining() / 2) if self.may_sample else None
        return Baseline(pool, self.corpus, share, self.observer, self.scope)

    def sampled(self, baseline: Baseline) -> bool:
        """Waits for the baseline, whose speed decides it."""
        return self.partial or baseline.sampled


@dataclasses.dataclass(frozen=True)
class Unscored:
    """Passes on all but the gains, which are by another measure than the user's."""

    observer: Progress
    where: str = ""

    def stage(self, name: str) -> None:
        self.observer.stage(f"{name} {self.where}".rstrip())

    def advance(self, done: int, total: int) -> None:
        self.observer.advance(done, total)

    def gain(self, fraction: float) -> None:
        pass

    def failure(self, compiled: Compiled) -> None:
        self.observer.failure(compiled)

    def say(self, message: str) -> None:
        self.observer.say(message)
