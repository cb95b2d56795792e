"""One corpus to improve. Most runs are one stage; a sample or an LTO link adds another."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from compiler_opt.build.baseline import scope_for
from compiler_opt.build.progress import Progress
from compiler_opt.build.time_plan import Budget
from compiler_opt.corpus.corpus import Corpus
from compiler_opt.link.checks import Inspection
from compiler_opt.policy.directory import PolicyDirectory
from compiler_opt.policy.exceptions import DEFAULT_STACK_GROWTH, Exceptions
from compiler_opt.policy.scope import Scope
from compiler_opt.search.kinds import KINDS
from compiler_opt.settings import Settings
from compiler_opt.tune.output import TuningOutput


@dataclasses.dataclass(frozen=True)
class Stage:
    corpus: Corpus
    output: TuningOutput
    budget: Budget
    progress: Progress
    # Where the policy may act, and how much deeper it may make a bare-metal stack.
    scope: Scope
    max_stack_growth: float = DEFAULT_STACK_GROWTH
    # The kinds of change that the policy may have.
    kinds: Sequence[str] = KINDS
    settings: Settings = dataclasses.field(default_factory=Settings)
    seed: int = 0
    # The user's policy to start from, and whether to train one instead.
    start: PolicyDirectory | None = None
    may_train: bool = False
    # Whether the budget must also pay for evaluating the result.
    then_evaluate: bool = False
    # Whether to measure only as many modules as the budget allows.
    may_sample: bool = False
    # Whether this is one of the two stages of an LTO build.
    with_lto: bool = False
    # Below this saving per build, as a part of the size, the time is better spent in a later stage.
    least_rate: float = 0
    # The build's compiles that gave no module: each one's object, and its source.
    not_extracted: Mapping[str, str] = dataclasses.field(default_factory=dict)
    # By module: the build's own object, where no tuned policy can have made it.
    plainly_built: Mapping[str, Path] = dataclasses.field(default_factory=dict)
    # By program name: the real plain link, where this corpus's link only imitates it.
    real_links: Mapping[str, Inspection] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True)
class Restrictions:
    """What the user says that a policy must leave as it is. They add to what is stored."""

    exclude_files: Sequence[str] = ()
    exclude_functions: Sequence[str] = ()
    # As a fraction. None keeps the stored limit.
    max_stack_growth: float | None = None
    # Unlike the others, this holds for one run.
    kinds: Sequence[str] = KINDS


def first_stage(
    corpus: Corpus,
    output: TuningOutput,
    budget: Budget,
    progress: Progress,
    restrictions: Restrictions,
    start: PolicyDirectory | None = None,
    **fields: Any,
) -> Stage:
    """The stage of the whole corpus. `fields` are those of `Stage`."""
    stored = [folder.exceptions() for folder in (output.policy, start) if folder]
    scope = scope_for(corpus).replace(folder=str(Path(output.policy).absolute()))
    modules = (*corpus.modules, *corpus.skipped)
    for glob in restrictions.exclude_files:
        alone = scope.replace(exclude_files=[glob])
        if not any(alone.excludes(module.source) for module in modules):
            example = modules[0].source or modules[0].name
            progress.say(
                f"warning: --exclude_files={glob} matches no source. They look like {example}."
            )
    sources: list[Restrictions | Exceptions] = [restrictions, *stored]
    scope = scope.replace(
        exclude_files=sorted({glob for each in sources for glob in each.exclude_files}),
        exclude_functions=sorted({regex for each in sources for regex in each.exclude_functions}),
    )
    if (growth := restrictions.max_stack_growth) is None:
        growth = stored[0 if output.has_policy() else -1].max_stack_growth
    return Stage(
        corpus, output, budget, progress, scope, growth, restrictions.kinds, start=start, **fields
    )
