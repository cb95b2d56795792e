"""`tune`'s loop: start from the best that is known, search, and save each improvement."""

import collections
import dataclasses
import math
import shutil
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from compiler_opt.build.baseline import Baseline
from compiler_opt.build.build import PER_MODULE, Build
from compiler_opt.build.deployed import Deployed
from compiler_opt.build.executor import Executor
from compiler_opt.build.guard import Guard
from compiler_opt.build.runner import Outcome
from compiler_opt.corpus.corpus import Corpus
from compiler_opt.errors import UserError
from compiler_opt.learn.settings import Settings
from compiler_opt.policy import answers, directory, exceptions, files, module_match, rule, scope
from compiler_opt.policy.exceptions import Exceptions
from compiler_opt.process import atomic
from compiler_opt.search.hill_climbing import Search
from compiler_opt.tune import plain_modules, state
from compiler_opt.tune.stage import Stage
from compiler_opt.tune.start import Starter, TimedOutWithPolicy

_SAFETY = 1.15
# What of a policy directory is the model. A user's other files there are not ours to copy.
_MODEL_FILES = (
    *(files.MODEL, files.OUTPUT_SPEC, directory.NETWORK),
    *("saved_model.pb", "fingerprint.pb", "policy_specs.pbtxt", "variables", "assets"),
)


@dataclasses.dataclass(frozen=True)
class Tuned:
    # What was measured: the stage's corpus, or a sample of it.
    corpus: Corpus
    baseline: Build
    build: Build
    exceptions: Exceptions
    # Why plain clang compiles a module, by its name.
    left_alone: Mapping[str, str]
    # Whether time ran out before the search could begin.
    out_of_time: bool = False
    # By module, where they were compiled without the channel.
    plain_objects: Mapping[str, bytes] = dataclasses.field(default_factory=dict)


class Tuner:
    def __init__(self, pool: Executor, stage: Stage, seed: int) -> None:
        self._pool = pool
        self._stage = stage
        self._folder = stage.output / "saved_policy"
        self._seed = seed
        self._budget = stage.budget
        self._observer = stage.observer
        self._plain_objects: dict[str, bytes] = {}

    def run(
        self,
        baseline: Baseline,
        model: Path | None,
        settings: Settings,
        trained: bool | None = None,
    ) -> Tuned:
        """Tunes the policy in `model`, else the one saved before, else the heuristic.

        A caller that has just made `model` says in `trained` whether training had enough time.
        That model then competes with the saved policy.
        """
        features = self._pool.toolchain.features
        saved = None
        if state.has_policy(self._stage.output):
            saved = Deployed.load(self._folder, features)
            if model and trained is None:
                self._require_same_model(model)
                model = None
        elif not model:
            from compiler_opt.learn import cloning  # noqa: F401  It loads while clang compiles.
        fresh = Deployed.load(model, features) if model else None
        self._memory = state.read(self._stage.output) if saved else {}
        if trained is not None or not (saved or model):
            self._memory["trained"] = np.array(bool(trained))
        plain, guard = self._plain_build(baseline, saved)
        try:
            if saved and self._lost_a_module(baseline, saved):
                raise TimedOutWithPolicy
            build, policy = self._start(plain, guard, saved, model, fresh, settings)
        except TimedOutWithPolicy:
            if not saved:
                raise UserError(
                    f"a module times out with {model}. Raise --compilation_timeout."
                ) from None
            if any(
                set(getattr(self._scope, name)) - set(getattr(saved.exceptions, name))
                for name in ("exclude_files", "exclude_functions")
            ):
                raise UserError(
                    f"a module timed out, so the new exclusions are not in {self._folder}.\n"
                    "  Raise --compilation_timeout, and repeat the command."
                ) from None
            self._observer.say(
                f"A module timed out, so {self._folder} cannot be checked and stays as it is. "
                "Raise --compilation_timeout, and repeat the command."
            )
            return Tuned(baseline.corpus, plain, plain, Exceptions.read(self._folder), {})
        build, out_of_time = self._search(plain, guard, build, policy)
        found = Exceptions.read(self._folder)
        return Tuned(
            baseline.corpus, plain, build, found, self._left_alone, out_of_time, self._plain_objects
        )

    def _require_same_model(self, model: Path) -> None:
        if files.model_digest(str(model)) != files.model_digest(str(self._folder)):
            raise UserError(
                f"{self._folder} was tuned from another policy than {model}.\n"
                "  Choose a new output folder, or leave out --policy_path to go on with it."
            )

    def _plain_build(self, baseline: Baseline, saved: Deployed | None) -> tuple[Build, Guard]:
        """The heuristic's build, with decisions only where a policy may change them."""
        stage = self._stage
        self._sampled = stage.sampled(baseline)
        self._is_complete = not (self._sampled or stage.not_extracted)
        self._is_complete &= all(each.ok for each in baseline.compiles)
        self._scope = baseline.scope
        # Having nothing to decide is an error, unless there is a reason or another stage.
        is_excused = stage.with_lto or any(each.left_alone for each in baseline.compiles)
        programs, groups = zip(
            *(
                baseline.all_programs
                if is_excused and not baseline.has_decisions
                else baseline.programs
            ),
            strict=True,
        )
        plain = Build.link(self._pool, [each for group in groups for each in group], programs)
        if plain.unsized:
            self._observer.say(PER_MODULE)
        # In a sample or a stage of LTO, another build has the last word.
        is_final = not self._sampled and not stage.with_lto
        unlike = (
            plain_modules.without_channel(self._pool, plain, self._observer) if is_final else {}
        )
        reference = plain_modules.replaced(self._pool, plain, unlike)
        if is_final:
            self._plain_objects = {each.module.name: each.object for each in reference.compiles}
        guard = Guard(self._pool, reference, stage.max_stack_growth, stage.real_links)
        self._left_alone = plain_modules.find(stage.corpus, baseline, plain, guard.placed, unlike)
        left = {name: each for name, each in unlike.items() if name in self._left_alone}
        plain = plain_modules.replaced(self._pool, plain, left)
        modules = (*stage.corpus.modules, *stage.corpus.skipped)
        self._plain_modules = {m.name: m.source for m in modules if m.name in self._left_alone}
        self._plain_modules |= stage.not_extracted
        if saved and stage.partial:
            self._plain_modules |= self._unseen(saved.exceptions.plain_modules)
        return plain_modules.without_decisions(plain, self._left_alone), guard

    def _lost_a_module(self, baseline: Baseline, saved: Deployed) -> bool:
        """Without it, neither the policy's gain nor which of its exceptions matter is known."""
        timed_out = (each for each in baseline.compiles if each.outcome is Outcome.TIMED_OUT)
        return not self._sampled and any(saved.decider(c.module) != rule.PLAIN for c in timed_out)

    def _start(
        self,
        plain: Build,
        guard: Guard,
        saved: Deployed | None,
        model: Path | None,
        fresh: Deployed | None,
        settings: Settings,
    ) -> tuple[Build, Deployed]:
        """Saves the best of the saved policy, the model and the heuristic."""
        if not saved and not fresh:
            return plain, self._save_cloned_heuristic(plain, settings)
        self._observer.stage("Compiling with the policy")
        starter = Starter(self._pool, plain, guard, self._budget, self._observer)
        resumed = saved and self._resume(starter, saved)
        starts = [(*resumed, self._folder)] if resumed else []
        if fresh and model:
            starts.append((*(self._resume(starter, fresh) or self._anew(starter, fresh)), model))
        elif saved and not resumed:
            starts.append((*self._anew(starter, saved), self._folder))
        build, policy, folder = min(starts, key=lambda start: start[0].size)
        if saved and saved.exceptions.sites and not (resumed and folder == self._folder):
            backup = self._stage.output / state.BACKUP
            atomic.write(backup, saved.exceptions.to_json())
            self._memory = {key: self._memory[key] for key in self._memory.keys() & {"trained"}}
            why = "The new model does better" if resumed else "The exceptions no longer pay"
            self._observer.say(f"{why}. The old exceptions move to {backup}.")
        self._save(folder, build, policy)
        return build, policy

    def _resume(self, starter: Starter, policy: Deployed) -> tuple[Build, Deployed] | None:
        """None if the policy has no exceptions, or they no longer pay."""
        kept = self._for_this_corpus(policy.exceptions)
        is_tuned = kept.sites or kept.heuristic_modules or not kept.use_model
        return starter.from_tuned(Deployed(policy.model, kept)) if is_tuned else None

    def _anew(self, starter: Starter, policy: Deployed) -> tuple[Build, Deployed]:
        model_alone = self._for_this_corpus(Exceptions())
        return starter.from_model(Deployed(policy.model, model_alone))

    def _for_this_corpus(self, old: Exceptions) -> Exceptions:
        """With the modules under today's names, and all namesakes, so that none is mistaken."""
        modules = self._stage.corpus.modules
        heuristic = {}
        if old.use_model and old.heuristic_modules:
            earlier = Deployed(exceptions=old)
            heuristic = {m.name: m.source for m in modules if earlier.decider(m) == rule.HEURISTIC}
            heuristic |= {} if self._is_complete else self._unseen(old.heuristic_modules)
        counts = collections.Counter(module_match.file_name(m.name, m.source) for m in modules)
        counts.update(module_match.file_name(*each) for each in self._plain_modules.items())
        namesakes = {
            m.name: m.source
            for m in modules
            if counts[module_match.file_name(m.name, m.source)] > 1
        }
        return dataclasses.replace(
            old,
            plain_modules=self._plain_modules,
            heuristic_modules=heuristic,
            model_modules=namesakes,
        )

    def _unseen(self, listed: Mapping[str, str]) -> dict[str, str]:
        """The entries of an earlier run that this corpus has no module for."""
        present = {module_match.file_name(m.name, m.source) for m in self._stage.corpus.modules}
        return {n: s for n, s in listed.items() if module_match.file_name(n, s) not in present}

    def _search(
        self, plain: Build, guard: Guard, build: Build, policy: Deployed
    ) -> tuple[Build, bool]:
        """The best build, and whether time ran out before the first round."""
        steps = int(self._memory.get("steps", 0))
        network = directory.load_network(self._folder) if policy.exceptions.use_model else None
        search = Search(self._pool, build, policy, network, plain, guard, (self._seed, steps))
        if "tries" in self._memory:
            search.experience.restore(self._memory, "")
        self._observer.stage("Tuning")
        self._observer.gain(1 - build.size / plain.size)
        if out_of_time := not search.exhausted and self._affordable_trials(search) < 1:
            needed = 2 * _SAFETY * self._pool.wall_seconds(c.seconds for c in build.compiles)
            self._observer.say(
                f"No time is left for tuning, whose rounds take at least {math.ceil(needed)} s."
            )
        while True:
            progress = {"steps": np.array(steps), "sampled": np.array(self._sampled)}
            progress |= search.experience.to_arrays("")
            state.write(self._stage.output, self._memory | progress)
            if (trials := self._affordable_trials(search)) < 1 or search.exhausted:
                return search.build, out_of_time
            if search.step(trials):
                self._save(self._folder, search.build, search.policy)
                self._observer.gain(1 - search.build.size / plain.size)
            steps += 1

    def _save_cloned_heuristic(self, plain: Build, settings: Settings) -> Deployed:
        """A policy directory always has a model, for compilers that load one themselves."""
        self._observer.stage("Cloning")
        from compiler_opt.learn import cloning, export

        features, inlined = plain.column("features"), plain.column("inlined")
        if not len(inlined):
            features, inlined = cloning.threshold_examples(plain.names)
        rng = np.random.default_rng(self._seed)
        network = cloning.cloned(plain.names, features, inlined, settings, rng).network()
        with self._pool.manager.scratch_folder() as scratch:
            export.export(network, scratch / "policy", plain.names, features)
            heuristic = self._for_this_corpus(Exceptions(use_model=False))
            policy = Deployed(directory.load(scratch / "policy"), heuristic)
            self._save(scratch / "policy", plain, policy)
        return policy

    def _save(self, model: Path, build: Build, policy: Deployed) -> None:
        with atomic.new_directory(self._folder, keep_others=True) as partial:
            for name in _MODEL_FILES:
                if (model / name).is_dir():
                    shutil.copytree(model / name, partial / name, copy_function=shutil.copyfile)
                elif (model / name).exists():
                    shutil.copyfile(model / name, partial / name)
            (partial / exceptions.FILE_NAME).write_text(self._to_store(build, policy).to_json())
            (partial / scope.FILE_NAME).write_text(self._scope.to_json())
            asked = [c.decisions for c in build.compiles if policy.decider(c.module) == rule.MODEL]
            if asked:
                features = np.concatenate([each.features for each in asked])
                own = np.concatenate([each.inlined ^ each.overridden for each in asked])
                answers.write(partial, build.names, features, own)
        self._stage.on_best(build)

    def _to_store(self, build: Build, policy: Deployed) -> Exceptions:
        kept = policy.exceptions
        if self._is_complete:
            # An exception that matches no site changes nothing today, and might do harm later.
            present = set(np.unique(build.keys).tolist())
            live = {key: inline for key, inline in kept.sites.items() if key in present}
            kept = dataclasses.replace(kept, sites=live)
        return dataclasses.replace(
            kept,
            exclude_files=self._scope.exclude_files,
            exclude_functions=self._scope.exclude_functions,
            max_stack_growth=self._stage.max_stack_growth,
        )

    def _affordable_trials(self, search: Search) -> float:
        """How many fit in the time left, with the build that confirms them."""
        slowest = max(compiled.seconds for compiled in search.build.compiles)
        if self._budget.remaining() < 2 * slowest:
            return 0
        seconds = self._budget.remaining() * self._pool.workers - search.seconds_pending
        return seconds / (_SAFETY * search.build.seconds) - 1
