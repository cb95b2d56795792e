"""Improves an LTO build in two stages: the decisions before the link, then those inside it.

A trial through the real link would be slow, and its inliner would blur which decision saved what.
So the first stage works on a link without LTO, and the second on the modules that lld hands out.
A stage's result is kept only if the real link agrees.
"""

import dataclasses
import glob
import shutil
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from compiler_opt.build import lto_build
from compiler_opt.build.deployed import Deployed
from compiler_opt.build.executor import Executor
from compiler_opt.build.progress import Budget
from compiler_opt.clang.ir_dump import MERGED
from compiler_opt.corpus import back_ends
from compiler_opt.corpus.corpus import Corpus
from compiler_opt.errors import UserError
from compiler_opt.link.lto_options import Unsupported
from compiler_opt.policy import exceptions, link_policy
from compiler_opt.policy.exceptions import Exceptions
from compiler_opt.policy.scope import Scope
from compiler_opt.process import atomic
from compiler_opt.process.cancellation import ProcessFailed, TimedOut
from compiler_opt.tune import state
from compiler_opt.tune.real_links import RealLinks
from compiler_opt.tune.stage import Stage, Unscored
from compiler_opt.tune.tuner import Tuned

_SHARE_BEFORE_LINK = 0.35
# Evaluating takes a plain build and one with the policy.
_EVALUATION_BUILDS = 2.3
# While the search goes on, real links take at most this share of the time.
_SHARE_FOR_REAL_LINKS = 0.04


class LtoTuner:
    """Attributes, after `run`:
    left_alone: as in `Tuned`.
    build_seconds: what the plain build took.
    """

    def __init__(self, pool: Executor, whole: Stage, improve: Callable[[Stage], Tuned]) -> None:
        """`improve` trains or tunes one stage."""
        self._pool = pool
        self._whole = whole
        self._programs = [program for program in whole.corpus.programs if program.uses_lto]
        self._output = whole.output
        self._folder = whole.output / "saved_policy"
        self._budget = whole.budget
        self._observer = whole.observer
        self._improve = improve
        self._scope = whole.scope
        self._notes: list[str] = []
        self.left_alone: Mapping[str, str] = {}
        self._stages_out_of_time: list[bool] = []

    @property
    def out_of_time(self) -> bool:
        return bool(self._stages_out_of_time) and all(self._stages_out_of_time)

    def run(self) -> tuple[dict[str, tuple[int, int]], list[str]]:
        """Each program's size in the plain build and with the policy, and notes for the user."""
        has_link_policy = state.has_policy(self._output) and self._has_link_policy()
        started = self._budget.elapsed()
        self._observer.stage("Building with LTO")
        try:
            plain_objects = self._compile(None)
            compiled = self._budget.elapsed()
            self._links = RealLinks(
                self._pool, self._programs, plain_objects, self._scope, self._whole.max_stack_growth
            )
        except TimedOut as failure:
            raise UserError(f"{failure}\n  Raise --compilation_timeout, and repeat.") from None
        except ProcessFailed as failure:
            raise UserError(f"the LTO build fails, without any policy: {failure}") from None
        self._link_seconds = self._budget.elapsed() - compiled
        self.build_seconds = self._budget.elapsed() - started
        reserve = self._whole.then_evaluate * _EVALUATION_BUILDS * self.build_seconds
        plain = self._links.plain_sizes
        self._observer.gain(0)

        # Copied before anything is published, so that the search can always go on from it.
        in_link = self._resumed("in_link", self._folder / link_policy.FOLDER)
        self._objects, self._best = self._before_link(plain_objects, reserve, has_link_policy)
        before_link = self._best
        if not (has_link_policy and self._try(in_link / "saved_policy")):
            self._publish(None)
        self._in_link(in_link, reserve)
        saved = sum(plain) - sum(before_link), sum(before_link) - sum(self._best)
        parts = [f"save {each:,} bytes" if each else "stay the heuristic's" for each in saved]
        summary = f"The decisions before the link {parts[0]}. Those inside it {parts[1]}."
        names = (program.name for program in self._programs)
        sizes = dict(zip(names, zip(plain, self._best, strict=True), strict=True))
        return sizes, [summary, *self._notes]

    def _has_link_policy(self) -> bool:
        """After a change of clang, level, exclusions or stack limit, both stages run again."""
        stored = Exceptions.read(self._folder)
        earlier = Scope.read(str(self._folder), vars(stored))
        names = ("levels", "exclude_files", "exclude_functions")
        return (
            (self._folder / link_policy.FOLDER).exists()
            and all(getattr(earlier, name) == getattr(self._scope, name) for name in names)
            and earlier.clang == self._pool.toolchain.version
            and stored.max_stack_growth == self._whole.max_stack_growth
        )

    def _compile(self, policy: Deployed | None) -> dict[str, bytes]:
        modules = [module for each in self._programs for module in each.for_lto().modules]
        return lto_build.compile_all(self._pool, modules, policy, self._observer)

    def _before_link(
        self, plain_objects: dict[str, bytes], reserve: float, has_link_policy: bool
    ) -> tuple[Mapping[str, bytes], list[int]]:
        work = self._resumed("before_link", self._folder)
        # New decisions here would void some of those inside the link, so a later run keeps them.
        if not has_link_policy or len(self._programs) < len(self._whole.corpus.programs):
            share = Budget(_SHARE_BEFORE_LINK * (self._budget.remaining() - reserve))
            self.left_alone = self._run_stage(
                "before the link", output=work, budget=share
            ).left_alone
        self._first = work / "saved_policy"
        policy = Deployed.load(self._first, self._pool.toolchain.features)
        assert policy.scope
        policy = dataclasses.replace(policy, scope=policy.scope.replace(with_lto=True))
        self._observer.stage("Checking with LTO")
        try:
            objects = self._compile(policy)
            verdict = self._links.judge(objects, None)
        except TimedOut as failure:
            raise UserError(f"{failure}\n  Raise --compilation_timeout, and repeat.") from None
        except ProcessFailed:
            objects, verdict = {}, "a module fails to compile"
        if not isinstance(verdict, str):
            return objects, verdict
        # They may still pay together with the decisions inside the link, which were made for them.
        if objects and has_link_policy:
            paired = self._judge(objects, self._folder / link_policy.FOLDER)
            if not isinstance(paired, str) and sum(paired) < sum(self._links.plain_sizes):
                return objects, self._links.plain_sizes
        atomic.write(self._output / state.BACKUP, policy.exceptions.to_json())
        self._observer.say(
            f"With the new decisions before the link, {verdict}. So they stay the heuristic's, "
            f"and their exceptions move to {self._output / state.BACKUP}."
        )
        heuristic = policy.with_exceptions(sites={}, use_model=False, heuristic_modules={})
        atomic.write(self._first / exceptions.FILE_NAME, heuristic.exceptions.to_json())
        return plain_objects, self._links.plain_sizes

    def _in_link(self, work: Path, reserve: float) -> None:
        pool = self._pool
        try:
            corpus = back_ends.extract(
                pool.manager, pool.toolchain.clang, self._programs, self._objects, work / "corpus"
            )
        except (Unsupported, ProcessFailed) as cause:
            self._notes.append(f"There was no search inside the link: {cause}.")
            return
        self._refusal, is_untried = "", False
        next_try = self._budget.elapsed() + self._link_seconds / _SHARE_FOR_REAL_LINKS

        def on_best(_: object) -> None:
            nonlocal is_untried, next_try
            if not (is_untried := self._budget.elapsed() < next_try):
                self._try(work / "saved_policy")
                next_try = self._budget.elapsed() + self._link_seconds / _SHARE_FOR_REAL_LINKS

        names = (program.name for program in corpus.programs)
        is_thin = len(corpus.modules) > len(corpus.programs)
        self._run_stage(
            "in the link",
            corpus=corpus,
            output=work,
            budget=Budget(self._budget.remaining() - reserve - 1.5 * self._link_seconds),
            given_scope=self._scope_in_link(corpus),
            real_links=dict(zip(names, self._links.inspections, strict=True)),
            in_link=True,
            not_extracted={},
            # An older lld cannot give the model some modules and the heuristic the others.
            may_train=self._whole.may_train
            and not (is_thin and pool.toolchain.default_overwrites_feature),
            on_best=on_best,
        )
        if is_untried:
            self._try(work / "saved_policy")
        if self._refusal:
            self._notes.append(f"The last decisions inside the link were dropped: {self._refusal}.")

    def _scope_in_link(self, corpus: Corpus) -> Scope:
        """The link knows sources only as their commands spelled them, and the merged module not
        at all. That one stays lld's if it holds an excluded file, or is beside ThinLTO modules."""
        sources = [module.source for program in self._programs for module in program.modules]
        names = [Path(source).name for source in sources if self._scope.excludes(source)]
        is_mixed = any(
            len(program.modules) > sum(module.source == MERGED for module in program.modules) > 0
            for program in corpus.programs
        )
        more = [*map(glob.escape, names), *[MERGED] * bool(names or is_mixed)]
        return self._scope.replace(exclude_files=[*self._scope.exclude_files, *more])

    def _run_stage(self, where: str, **fields: Any) -> Tuned:
        watcher = Unscored(self._observer, where)
        stage = dataclasses.replace(
            self._whole, observer=watcher, then_evaluate=False, with_lto=True, **fields
        )
        tuned = self._improve(stage)
        if any(each.decisions for each in tuned.baseline.compiles):
            self._stages_out_of_time.append(tuned.out_of_time)
        return tuned

    def _try(self, in_link: Path) -> bool:
        """Publishes that policy for the links if the real ones are the smallest so far with it."""
        verdict = self._judge(self._objects, in_link)
        self._refusal = verdict if isinstance(verdict, str) else ""
        if isinstance(verdict, str) or sum(verdict) >= sum(self._best):
            return False
        self._best = verdict
        self._publish(in_link)
        return True

    def _judge(self, objects: Mapping[str, bytes], in_link: Path) -> list[int] | str:
        with self._pool.manager.scratch_folder() as folder:
            self._assemble(folder, in_link)
            return self._links.judge(objects, folder)

    def _resumed(self, name: str, earlier: Path) -> Path:
        """A stage's folder. It starts from the published policy, which may be a newer commit's."""
        work = self._output / name
        if earlier.exists():
            with atomic.new_directory(work / "saved_policy") as partial:
                others = shutil.ignore_patterns(link_policy.FOLDER, link_policy.FILE_NAME)
                shutil.copytree(earlier, partial, ignore=others, dirs_exist_ok=True)
        return work

    def _assemble(self, folder: Path, in_link: Path | None) -> None:
        shutil.copytree(self._first, folder, dirs_exist_ok=True)
        if in_link:
            shutil.copytree(in_link, folder / link_policy.FOLDER)
        (folder / link_policy.FILE_NAME).write_text(link_policy.render(bool(in_link)))

    def _publish(self, in_link: Path | None) -> None:
        with atomic.new_directory(self._folder, keep_others=True) as partial:
            self._assemble(partial, in_link)
        if not in_link:
            shutil.rmtree(self._folder / link_policy.FOLDER, ignore_errors=True)
        # That of an earlier run without LTO, which may say that only a sample was measured.
        (self._output / state.FILE_NAME).unlink(missing_ok=True)
        self._observer.gain(1 - sum(self._best) / sum(self._links.plain_sizes))
