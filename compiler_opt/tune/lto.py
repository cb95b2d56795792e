"""Improves an LTO build in two stages: the decisions before the link, then those inside it.

Before the link, a trial through the real link would be slow, and its inliner would blur which
decision saved what. So that stage works on a link without LTO, and its result stays only if the
real link agrees. Inside the link, the modules that lld hands out are a corpus like any other.
"""

import operator
import shutil
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from compiler_opt import atomic
from compiler_opt.corpus import back_ends
from compiler_opt.errors import UserError
from compiler_opt.link.lto_options import Unsupported
from compiler_opt.policy import exceptions, link_policy
from compiler_opt.policy.exceptions import Exceptions
from compiler_opt.process.cancellation import ProcessFailed, TimedOut
from compiler_opt.rollout import lto_build
from compiler_opt.rollout.build import Build
from compiler_opt.rollout.deployed import Deployed
from compiler_opt.rollout.pool import Pool
from compiler_opt.rollout.watch import Budget
from compiler_opt.tune.stage import Stage, Unscored
from compiler_opt.tune.tuner import BACKUP, STATE, require_tuned

_SHARE_BEFORE_LINK = 0.35
# Evaluating takes a plain build and one with the policy, whose link runs in two passes.
_EVALUATION_BUILDS = 2.6


class LtoTuner:
    def __init__(self, pool: Pool, whole: Stage, improve: Callable[[Stage], object]) -> None:
        """`improve` trains or tunes one stage."""
        self._pool = pool
        self._corpus = whole.corpus
        self._programs = [program for program in whole.corpus.programs if program.uses_lto]
        self._then_evaluate = whole.then_evaluate
        self._output = whole.output
        self._folder = whole.output / "saved_policy"
        self._budget = whole.budget
        self._observer = whole.observer
        self._improve = improve
        self._had_link_policy = (self._folder / link_policy.FOLDER).exists() and all(
            # After a change of level, both stages start over.
            map(Deployed(exceptions=Exceptions.read(self._folder)).suits, whole.corpus.modules)
        )

    def run(self) -> tuple[dict[str, tuple[int, int]], list[str]]:
        """Each program's size in the plain build and with the policy, and notes for the user."""
        if self._folder.exists():
            require_tuned(self._folder)
        started = self._budget.elapsed()
        self._observer.stage("Building with LTO")
        try:
            plain_objects, self._plain = self._build(None)
        except ProcessFailed as failure:
            raise UserError(f"the LTO build fails, without any policy: {failure}") from None
        reserve = self._then_evaluate * _EVALUATION_BUILDS * (self._budget.elapsed() - started)
        self._observer.gain(0)

        objects, before_link = self._before_link(plain_objects, reserve)
        self._best = self._outside = before_link
        if not self._had_link_policy:
            self._publish(None)
        notes = []
        try:
            self._in_link(objects, Budget(self._budget.remaining() - reserve))
        except (Unsupported, UserError, ProcessFailed) as cause:
            if self._had_link_policy and not isinstance(cause, Unsupported):
                # Perhaps only a timeout, which must not cost the policy that is there.
                raise UserError(f"{self._folder} is left as it is: {cause}") from None
            notes.append(f"The policy does not decide inside the link: {cause}")
        if self._had_link_policy and self._best == before_link:
            self._publish(None)
        saved = sum(self._plain) - sum(before_link), sum(before_link) - sum(self._best)
        parts = [f"save {each:,} bytes" if each else "stay the heuristic's" for each in saved]
        notes.insert(0, f"The decisions before the link {parts[0]}. Those inside it {parts[1]}.")
        names = (program.name for program in self._programs)
        return dict(zip(names, zip(self._plain, self._best, strict=True), strict=True)), notes

    def _build(self, policy: Deployed | None) -> tuple[dict[str, bytes], list[int]]:
        modules = [module for each in self._programs for module in each.for_lto().modules]
        objects = lto_build.compile_all(self._pool, modules, policy, self._observer)
        return objects, [lto_build.linked_size(self._pool, p, objects) for p in self._programs]

    def _before_link(
        self, plain_objects: dict[str, bytes], reserve: float
    ) -> tuple[Mapping[str, bytes], list[int]]:
        work = self._resumed("before_link", self._folder)
        # New decisions here would void some of those inside the link, so a later run keeps them.
        if not self._had_link_policy or len(self._programs) < len(self._corpus.programs):
            share = Budget(_SHARE_BEFORE_LINK * (self._budget.remaining() - reserve))
            watcher = Unscored(self._observer, "before the link")
            self._improve(Stage(self._corpus, work, share, watcher))
        self._first = work / "saved_policy"
        policy = Deployed.load(self._first, self._pool.toolchain.features)
        self._observer.stage("Checking with LTO")
        try:
            objects, sizes = self._build(policy)
            if _within(sizes, self._plain):
                return objects, sizes
        except TimedOut as failure:
            raise UserError(f"{failure}\n  Raise --compilation_timeout, and repeat.") from None
        except ProcessFailed:
            pass  # As when the image outgrew its memory region.
        atomic.write(self._output / BACKUP, policy.exceptions.to_json())
        self._observer.say(
            "The decisions before the link do not pay with LTO, so they stay the heuristic's. "
            f"Their exceptions move to {self._output / BACKUP}."
        )
        heuristic = Exceptions(use_model=False, level=policy.exceptions.level)
        atomic.write(self._first / exceptions.FILE_NAME, heuristic.to_json())
        return plain_objects, self._plain

    def _in_link(self, objects: Mapping[str, bytes], budget: Budget) -> None:
        work = self._resumed("in_link", self._folder / link_policy.FOLDER)
        pool = self._pool
        corpus = back_ends.extract(
            pool.manager, pool.toolchain.clang, self._programs, objects, work / "corpus"
        )
        # Sizes of the programs that tuning leaves out, for want of a decision.
        idle: dict[str, int] = {}

        def on_best(build: Build) -> None:
            tuned = dict(zip((each.name for each in build.programs), build.sizes, strict=True))
            for each in corpus.programs:
                if each.name not in tuned | idle:
                    made = lto_build.compile_all(pool, each.modules, None, self._observer)
                    idle[each.name] = lto_build.linked_size(pool, each, made)
            sizes = [(idle | tuned)[each.name] for each in corpus.programs]
            # A program without its own link lacks a module, and cannot be vouched for.
            real = all(each.links for each in build.programs)
            if real and _within(sizes, self._plain) and sum(sizes) < sum(self._outside):
                self._best = sizes
                self._publish(work / "saved_policy")

        watcher = Unscored(self._observer, "in the link")
        self._improve(Stage(corpus, work, budget, watcher, in_link=True, on_best=on_best))

    def _resumed(self, name: str, earlier: Path) -> Path:
        """A stage's folder. It starts from the published policy, which may be a newer commit's."""
        work = self._output / name
        if earlier.exists():
            with atomic.new_directory(work / "saved_policy") as partial:
                others = shutil.ignore_patterns(link_policy.FOLDER, link_policy.FILE_NAME)
                shutil.copytree(earlier, partial, ignore=others, dirs_exist_ok=True)
        return work

    def _publish(self, in_link: Path | None) -> None:
        with atomic.new_directory(self._folder, keep_others=True) as partial:
            shutil.copytree(self._first, partial, dirs_exist_ok=True)
            if in_link:
                shutil.copytree(in_link, partial / link_policy.FOLDER)
            (partial / link_policy.FILE_NAME).write_text(link_policy.render(bool(in_link)))
        if not in_link:
            shutil.rmtree(self._folder / link_policy.FOLDER, ignore_errors=True)
        # That of an earlier run without LTO, which may say that only a sample was measured.
        (self._output / STATE).unlink(missing_ok=True)
        self._observer.gain(1 - sum(self._best) / sum(self._plain))


def _within(sizes: Sequence[int], limits: Sequence[int]) -> bool:
    return all(map(operator.le, sizes, limits))
