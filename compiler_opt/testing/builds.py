"""Short ways to a build, a training run and a stage of tuning."""

import dataclasses

import numpy as np

from compiler_opt.build.baseline import build_baseline, scope_for
from compiler_opt.build.build import Build
from compiler_opt.build.runner import Job
from compiler_opt.build.time_plan import Budget
from compiler_opt.learn.training import Training, TrainingRun
from compiler_opt.learn.trial_learner import TrialLearner
from compiler_opt.policy.directory import PolicyDirectory
from compiler_opt.search.change import applied
from compiler_opt.search.inlining import InliningProposer
from compiler_opt.search.kinds import INLINING
from compiler_opt.search.trial import Trial
from compiler_opt.settings import CloningSettings, PpoSettings, SearchSettings, Settings
from compiler_opt.testing.commands import Silent
from compiler_opt.tune.output import TuningOutput
from compiler_opt.tune.stage import Stage

# Enough for the test programs, which have few calls.
QUICK = Settings(
    cloning=CloningSettings(steps=100),
    ppo=PpoSettings(steps=0),
    search=SearchSettings(patience=4),
)


def baseline(builder, corpus):
    return Build.merged(build_baseline(builder, corpus, Silent()).builds)


def rebuilt_size(builder, corpus, output):
    """Compiles every module anew, under the policy that a command left in `output`."""
    policy = PolicyDirectory.in_output(output).load(builder.toolchain.features)
    jobs = [Job.under(policy, module) for module in corpus.modules]
    compiles = list(builder.executor.results(jobs, Silent()))
    return builder.linker.link(policy, corpus.programs, compiles).size


def trials(builder, base, count):
    proposer, rng = InliningProposer(), np.random.default_rng(0)
    plans = [proposer.propose(base, rng) for _ in range(count)]
    return [
        Trial.conclude(builder.linker, builder.start(base, applied(changes, base)).wait(), changes)
        for changes in plans
    ]


def train(builder, corpus, root, kind=TrialLearner, seed=0, progress=None, budget=None, **sections):
    """`sections` replace those of `QUICK`."""
    settings, progress = dataclasses.replace(QUICK, **sections), progress or Silent()
    root.mkdir(exist_ok=True)
    run = TrainingRun(root, settings, seed, budget or Budget(), progress)
    first = build_baseline(builder, corpus, progress)
    with Training(builder, first, kind(builder, settings, seed), run) as training:
        return training.run()


def stage(corpus, output, budget=None, start=None, settings=QUICK, **fields):
    fields = {"scope": scope_for(corpus), "kinds": [INLINING], **fields}
    fields["start"] = start and PolicyDirectory(start)
    return Stage(
        corpus, TuningOutput(output), budget or Budget(), Silent(), settings=settings, **fields
    )
