"""`tune`'s loop: start from the best that is known, search, and save each improvement."""

import dataclasses
import math
import shutil
from pathlib import Path

import numpy as np

from compiler_opt import atomic
from compiler_opt.corpus.corpus import Corpus
from compiler_opt.errors import UserError
from compiler_opt.learn.settings import Settings
from compiler_opt.policy import answers, archive, directory, exceptions, files, levels
from compiler_opt.policy.exceptions import Exceptions
from compiler_opt.rollout.baseline import Baseline
from compiler_opt.rollout.build import PER_MODULE, Build
from compiler_opt.rollout.deployed import Deployed
from compiler_opt.rollout.pool import Pool
from compiler_opt.rollout.watch import Budget
from compiler_opt.tune import start
from compiler_opt.tune.search import Search
from compiler_opt.tune.stage import Stage

STATE = "tuning.npz"
BACKUP = "previous_exceptions.json"
_STATE_VERSION = 1
_SAFETY = 1.15
_SHARE_FOR_MIXING = 0.05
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


def tuned_whole(output: Path) -> bool:
    """Whether `output` has a policy that was tuned on all of its program."""
    state = output / STATE
    on_sample = state.exists() and _read_state(state).get("sampled", False)
    return (output / "saved_policy" / exceptions.FILE_NAME).exists() and not on_sample


def require_tuned(folder: Path) -> None:
    """Another command's policy is not ours to replace."""
    if not (folder / exceptions.FILE_NAME).exists():
        raise UserError(f"{folder} is not from tune. Choose another output folder.")


def _read_state(path: Path) -> dict[str, np.ndarray]:
    return archive.read(path, _STATE_VERSION, "Delete it; saved_policy stays.")


class Tuner:
    def __init__(self, pool: Pool, stage: Stage, seed: int) -> None:
        self._pool = pool
        self._stage = stage
        self._folder = stage.output / "saved_policy"
        self._state = stage.output / STATE
        self._seed = seed
        self._budget = stage.budget
        self._observer = stage.observer

    def run(self, baseline: Baseline, model: Path | None, settings: Settings) -> Tuned:
        """Tunes the policy in `model`, else the one saved before, else the heuristic."""
        if self._folder.exists() and any(self._folder.iterdir()):
            require_tuned(self._folder)
            if model and files.model_digest(str(model)) != files.model_digest(str(self._folder)):
                raise UserError(
                    f"{self._folder} was tuned from another policy than {model}.\n"
                    "  Choose a new output folder, or leave out --policy_path to go on with it."
                )
            model = self._folder
        if not model:
            from compiler_opt.learn import cloning  # noqa: F401  It loads while clang compiles.
        policy = Deployed.load(model, self._pool.toolchain.features) if model else None
        self._sampled = self._stage.sampled(baseline)
        programs, groups = zip(*baseline.programs, strict=True)
        plain = Build.link(
            self._pool, [compiled for group in groups for compiled in group], programs
        )
        self._level = max((each.module.level for each in plain.compiles), key=levels.tightness)
        if plain.unsized:
            self._observer.say(PER_MODULE)
        if model and policy:
            self._observer.stage("Compiling with the policy")
            build, policy = self._best_start(plain, policy.with_exceptions(level=levels.TIGHTEST))
            self._save(model, build, policy)
        else:
            build, policy = plain, self._save_cloned_heuristic(plain, settings)

        saved = {}
        if model == self._folder and self._state.exists():
            saved = _read_state(self._state)
        steps = int(saved.get("steps", 0))
        network = directory.load_network(self._folder) if policy.exceptions.use_model else None
        search = Search(self._pool, build, policy, network, plain, (self._seed, steps))
        if saved:
            search.experience.restore(saved, "")
        self._observer.stage("Tuning")
        self._observer.gain(1 - build.size / plain.size)
        if self._affordable_trials(search) < 1:
            needed = 2 * _SAFETY * self._pool.wall_seconds(c.seconds for c in build.compiles)
            self._observer.say(
                f"No time is left for tuning, whose rounds take at least {math.ceil(needed)} s "
                "here. Repeat the command with a larger --time_budget."
            )
        while True:
            state = {"steps": np.array(steps), "sampled": np.array(self._sampled)}
            archive.write(self._state, _STATE_VERSION, state | search.experience.to_arrays(""))
            if (trials := self._affordable_trials(search)) < 1 or search.exhausted:
                return Tuned(baseline.corpus, plain, search.build, Exceptions.read(self._folder))
            if search.step(trials):
                self._save(self._folder, search.build, search.policy)
                self._observer.gain(1 - search.build.size / plain.size)
            steps += 1

    def _best_start(self, plain: Build, policy: Deployed) -> tuple[Build, Deployed]:
        if policy.exceptions != Exceptions():
            build = start.rebuild(self._pool, plain, policy, self._observer)
            if not build:
                raise UserError(
                    "the tuned policy does not build this corpus, and is left as it is.\n"
                    "  After a timeout, raise --compilation_timeout. Else use a new output folder."
                )
            if build.within(plain):
                return build, policy
            backup = self._state.with_name(BACKUP)
            atomic.write(backup, policy.exceptions.to_json())
            self._state.unlink(missing_ok=True)
            self._observer.say(f"The exceptions no longer pay. They move to {backup}.")
        policy = Deployed(policy.model)
        if build := start.rebuild(self._pool, plain, policy, self._observer):
            mixing = Budget(max(1, _SHARE_FOR_MIXING * self._budget.remaining()))
            return start.mix(self._pool, plain, build, policy, mixing)
        return plain, policy.with_exceptions(use_model=False)

    def _save_cloned_heuristic(self, plain: Build, settings: Settings) -> Deployed:
        """A policy directory always has a model, for compilers that load one themselves."""
        self._observer.stage("Cloning")
        from compiler_opt.learn import cloning, export

        examples = (plain.names, plain.column("features"), plain.column("inlined"))
        network = cloning.cloned(*examples, settings, np.random.default_rng(self._seed)).network()
        with self._pool.manager.scratch_folder() as scratch:
            export.export(network, scratch / "policy", *examples[:2])
            policy = Deployed(directory.load(scratch / "policy"), Exceptions(use_model=False))
            self._save(scratch / "policy", plain, policy)
        return policy

    def _save(self, model: Path, build: Build, policy: Deployed) -> None:
        # An exception that matches no site changes nothing today, and might do harm after an edit.
        present = set(np.unique(build.keys).tolist())
        live = {key: inline for key, inline in policy.exceptions.sites.items() if key in present}
        kept = dataclasses.replace(policy.exceptions, level=self._level)
        if not self._sampled:
            kept = dataclasses.replace(kept, sites=live)
        with atomic.new_directory(self._folder, keep_others=True) as partial:
            for name in _MODEL_FILES:
                if (model / name).is_dir():
                    shutil.copytree(model / name, partial / name, copy_function=shutil.copyfile)
                elif (model / name).exists():
                    shutil.copyfile(model / name, partial / name)
            (partial / exceptions.FILE_NAME).write_text(kept.to_json())
            asked = [c.decisions for c in build.compiles if kept.uses_model(c.module.name)]
            if asked:
                features = np.concatenate([each.features for each in asked])
                own = np.concatenate([each.inlined ^ each.overridden for each in asked])
                answers.write(partial, build.names, features, own)
        self._stage.on_best(build)

    def _affordable_trials(self, search: Search) -> float:
        """How many fit in the time left, with the build that confirms them."""
        slowest = max(compiled.seconds for compiled in search.build.compiles)
        if self._budget.remaining() < 2 * slowest:
            return 0
        seconds = self._budget.remaining() * self._pool.workers - search.seconds_pending
        return seconds / (_SAFETY * search.build.seconds) - 1
