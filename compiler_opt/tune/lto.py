"""Improves an LTO build in two stages: the decisions before the link, then those inside it.

A trial through the real link would be slow, and its inliner would blur which decision saved what.
So the first stage works on a link without LTO, and the second on the modules that lld hands out.
A stage's result is kept only if the real link agrees.
"""

import dataclasses
import glob
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from compiler_opt.build import time_plan
from compiler_opt.build.builder import Builder
from compiler_opt.build.progress import Progress
from compiler_opt.build.runner import Compiled, Job, Outcome
from compiler_opt.clang.ir_dump import MERGED
from compiler_opt.corpus import back_ends
from compiler_opt.corpus.corpus import Corpus
from compiler_opt.errors import UserError
from compiler_opt.link.lto_options import FIRST_LLD_TO_DISTRIBUTE, Options, Unsupported
from compiler_opt.policy.directory import PolicyDirectory
from compiler_opt.policy.policy import Policy
from compiler_opt.policy.scope import Scope
from compiler_opt.process.cancellation import ProcessFailed, TimedOut
from compiler_opt.search.kinds import INLINING, LATE_RATE, LEVELS
from compiler_opt.tune import tuner
from compiler_opt.tune.real_links import RealLinks
from compiler_opt.tune.stage import Stage

_AFTER_TIMEOUT = "Raise --compilation_timeout, and repeat."


class LtoTuner:
    """Makes the plain build when it is created.

    Attributes:
        build_seconds: what that took.
        notes: for the user.
        left_alone: why plain clang compiles a module, by its name.
    """

    def __init__(self, builder: Builder, whole: Stage) -> None:
        self._builder = builder
        self._whole = whole
        self._programs = [program for program in whole.corpus.programs if program.uses_lto]
        self._published = whole.output.policy
        self._is_rerun = not self._published.link.is_empty
        self._before_link = whole.output.before_link.policy
        self._in_link = whole.output.in_link.policy
        self.notes: list[str] = []
        self.left_alone: Mapping[str, str] = {}
        self._stages_out_of_time: list[bool] = []
        # By kind, for the published policy in the link. These are of the imitated link.
        self._saved_in_link: Mapping[str, int] = {}

        whole.progress.stage("Building with LTO")
        started = whole.budget.elapsed()
        try:
            # Those of the best decisions before the link, which so far are plain clang's.
            self._objects = self._compile(None)
            compiled = whole.budget.elapsed()
            self._links = RealLinks(builder.linker, self._programs, self._objects, whole)
        except TimedOut as failure:
            raise UserError(f"{failure}\n  {_AFTER_TIMEOUT}") from None
        except ProcessFailed as failure:
            raise UserError(f"the LTO build fails, without any policy: {failure}") from None
        self._link_seconds = whole.budget.elapsed() - compiled
        self.build_seconds = whole.budget.elapsed() - started
        self._best = self._links.plain_sizes
        self._reserve = whole.then_evaluate * time_plan.evaluation_seconds(
            self.build_seconds, False
        )

    @property
    def sizes(self) -> dict[str, tuple[int, int]]:
        """Each program's, in the plain build and with the policy."""
        pairs = zip(self._links.plain_sizes, self._best, strict=True)
        return dict(zip((program.name for program in self._programs), pairs, strict=True))

    @property
    def saved(self) -> dict[str, int]:
        """The bytes that each kind of change saves. One entry gets what the others leave over."""
        first = INLINING if INLINING in self._whole.kinds else "clang's pipeline in the link"
        first = tuner.EARLIER_RUNS if self._is_rerun else first
        others = {kind: size for kind, size in self._saved_in_link.items() if kind != first}
        rest = sum(self._links.plain_sizes) - sum(self._best) - sum(others.values())
        return {first: rest} | others if rest else others

    @property
    def out_of_time(self) -> bool:
        return bool(self._stages_out_of_time) and all(self._stages_out_of_time)

    def run(self) -> None:
        has_link_policy = self._whole.output.has_policy() and self._has_link_policy()
        self._whole.progress.gain(0)
        # Each stage goes on from the published policy, which may be a newer commit's.
        for work, published in (
            (self._before_link, self._published),
            (self._in_link, self._published.link),
        ):
            if not published.is_empty:
                work.copy_from(published)

        # New decisions before the link would void some of those inside it, so a rerun keeps them.
        if not has_link_policy or len(self._programs) < len(self._whole.corpus.programs):
            budget = self._whole.budget.part(time_plan.BEFORE_LINK_SHARE, self._reserve)
            output = self._whole.output.before_link
            # The link optimizes again and generates the code, so other choices would be lost.
            kinds = [kind for kind in self._whole.kinds if kind == INLINING]
            least_rate = LATE_RATE if set(self._whole.kinds) - {INLINING} else 0
            for tuned in self._stage(
                "before the link", output=output, budget=budget, kinds=kinds, least_rate=least_rate
            ):
                self.left_alone = tuned.plain.left_alone
        self._check_before_link(has_link_policy)
        saved_before = sum(self._links.plain_sizes) - (after_first := sum(self._best))
        if has_link_policy:
            self._try_in_link({})
        if sum(self._best) == after_first:
            self._publish(None)

        self._search_in_link()
        before, inside = (
            f"save {saved:,} bytes" if saved else "stay the heuristic's"
            for saved in (saved_before, after_first - sum(self._best))
        )
        self.notes.insert(0, f"The decisions before the link {before}. Those inside it {inside}.")

    def _has_link_policy(self) -> bool:
        """After a change of clang, level, exclusions or stack limit, both stages run again."""
        exceptions, earlier = self._published.exceptions_and_scope()
        names = ("levels", "exclude_files", "exclude_functions")
        return (
            not self._published.link.is_empty
            and all(getattr(earlier, name) == getattr(self._whole.scope, name) for name in names)
            and earlier.clang == self._builder.toolchain.version
            and exceptions.max_stack_growth == self._whole.max_stack_growth
        )

    def _compile(self, policy: Policy | None) -> dict[str, bytes]:
        """The objects by module name. Raises `ProcessFailed`, since a real link needs them all."""
        modules = [module for each in self._programs for module in each.for_lto().modules]
        jobs = [Job.under(policy, module) if policy else Job(module) for module in modules]
        objects = {}
        for compiled in self._builder.executor.results(jobs, self._whole.progress):
            if not compiled.ok:
                kind = TimedOut if compiled.outcome is Outcome.TIMED_OUT else ProcessFailed
                raise kind(f"{compiled.module.name}: {compiled.problem}")
            objects[compiled.module.name] = compiled.object
        return objects

    def _check_before_link(self, has_link_policy: bool) -> None:
        """Adopts the first stage's decisions, or gives them up if the real link refuses them."""
        model = self._before_link.load(self._builder.toolchain.features).model
        exceptions, scope = self._before_link.exceptions_and_scope()
        self._whole.progress.stage("Checking with LTO")
        try:
            objects = self._compile(Policy(model, exceptions, scope.replace(with_lto=True)))
            verdict = self._links.judge(objects, None)
        except TimedOut as failure:
            raise UserError(f"{failure}\n  {_AFTER_TIMEOUT}") from None
        except ProcessFailed:
            objects, verdict = {}, "a module fails to compile"
        if not isinstance(verdict, str):
            self._objects, self._best = objects, verdict
            return
        # They may still pay together with the decisions inside the link, which were made for them.
        paired = self._judge(objects) if objects and has_link_policy else verdict
        if not isinstance(paired, str) and sum(paired) < sum(self._links.plain_sizes):
            self._objects = objects
            return
        self._whole.progress.say(
            f"With the new decisions before the link, {verdict}. So they stay the heuristic's, "
            f"and their exceptions move to {self._whole.output.back_up(self._before_link)}."
        )
        heuristic = exceptions.replace(sites={}, use_model=False, heuristic_modules={})
        self._before_link.write_exceptions(heuristic)

    def _search_in_link(self) -> None:
        whole, toolchain, output = self._whole, self._builder.toolchain, self._whole.output.in_link
        try:
            corpus = back_ends.extract(
                self._builder.manager,
                toolchain.clang,
                self._programs,
                self._objects,
                output.path / "corpus",
            )
        except (Unsupported, ProcessFailed) as cause:
            self.notes.append(f"There was no search inside the link: {cause}.")
            return
        names = (program.name for program in corpus.programs)
        is_thin = len(corpus.modules) > len(corpus.programs)
        improvements = self._stage(
            "in the link",
            corpus=corpus,
            output=output,
            budget=whole.budget.part(
                reserve=self._reserve + time_plan.with_safety(self._link_seconds)
            ),
            scope=self._scope_in_link(corpus),
            start=whole.start and (whole.start.in_link() or whole.start),
            real_links=dict(zip(names, self._links.inspections, strict=True)),
            not_extracted={},
            kinds=self._kinds_in_link(is_thin),
            # An older lld cannot give the model some modules and the heuristic the others.
            may_train=whole.may_train and not (is_thin and toolchain.default_overwrites_feature),
        )
        # Real links are slow, so only some improvements get one, and the last.
        pause = self._link_seconds / time_plan.REAL_LINKS_SHARE
        next_try, is_untried, refusal = time_plan.Budget(pause), False, None
        for tuned in improvements:
            is_untried = next_try.remaining() > 0
            if not is_untried:
                refusal = self._try_in_link(tuned.saved)
                next_try = time_plan.Budget(pause)
        if is_untried:
            refusal = self._try_in_link(tuned.saved)
        if refusal:
            self.notes.append(f"The last decisions inside the link were dropped: {refusal}.")

    def _kinds_in_link(self, is_thin: bool) -> list[str]:
        allowed = set(self._whole.kinds) if self._allows_choices(is_thin) else {INLINING}
        if is_thin:
            allowed.discard(LEVELS)  # Its pipeline lacks the pass that changes attributes.
        return [kind for kind in self._whole.kinds if kind in allowed]

    def _allows_choices(self, is_thin: bool) -> bool:
        """Whether the real links generate each module's code in a process of its own."""
        specs = (spec for program in self._programs for spec in program.links if spec.uses_lto)
        try:
            links = [Options([w for w in spec.arguments if isinstance(w, str)]) for spec in specs]
        except Unsupported:
            return False
        if not is_thin:
            return not any(each.has_partitions for each in links)
        is_new = self._builder.toolchain.major >= FIRST_LLD_TO_DISTRIBUTE
        return is_new and all(each.distributable for each in links)

    def _scope_in_link(self, corpus: Corpus) -> Scope:
        """The link knows sources only as their commands spelled them, and the merged module not
        at all. That one stays lld's if it holds an excluded file, or is beside ThinLTO modules."""
        scope = self._whole.scope
        sources = [module.source for program in self._programs for module in program.modules]
        names = [Path(source).name for source in sources if scope.excludes(source)]
        is_mixed = any(
            len(program.modules) > sum(module.source == MERGED for module in program.modules) > 0
            for program in corpus.programs
        )
        more = [*map(glob.escape, names), *[MERGED] * bool(names or is_mixed)]
        return scope.replace(exclude_files=[*scope.exclude_files, *more])

    def _stage(self, where: str, **fields: Any) -> Iterator[tuner.Tuned]:
        progress = _WithoutGains(self._whole.progress, where)
        stage = dataclasses.replace(
            self._whole, progress=progress, then_evaluate=False, with_lto=True, **fields
        )
        for tuned in tuner.improvements(self._builder, stage):
            yield tuned
        if tuned.plain.build.rows:
            self._stages_out_of_time.append(tuned.out_of_time)

    def _try_in_link(self, saved: Mapping[str, int]) -> str | None:
        """Publishes the second stage's policy if the real links are the smallest so far with it.

        Returns a clause if they refuse it.
        """
        verdict = self._judge(self._objects)
        if isinstance(verdict, str):
            return verdict
        if sum(verdict) < sum(self._best):
            self._best, self._saved_in_link = verdict, saved
            self._publish(self._in_link)
        return None

    def _judge(self, objects: Mapping[str, bytes]) -> list[int] | str:
        with self._builder.manager.scratch_folder() as folder:
            both = PolicyDirectory.in_output(folder)
            both.write_for_lto(self._before_link, self._in_link)
            return self._links.judge(objects, both)

    def _publish(self, in_link: PolicyDirectory | None) -> None:
        self._published.write_for_lto(self._before_link, in_link)
        # That of an earlier run without LTO, which may say that only a sample was measured.
        self._whole.output.delete_state()
        self._whole.progress.gain(1 - sum(self._best) / sum(self._links.plain_sizes))


@dataclasses.dataclass(frozen=True)
class _WithoutGains:
    """A stage's gains are by another link than the user's, so they are not shown."""

    progress: Progress
    where: str

    def stage(self, name: str) -> None:
        self.progress.stage(f"{name} {self.where}")

    def advance(self, done: int, total: int) -> None:
        self.progress.advance(done, total)

    def gain(self, fraction: float) -> None:
        pass

    def failure(self, compiled: Compiled) -> None:
        self.progress.failure(compiled)

    def say(self, message: str) -> None:
        self.progress.say(message)
