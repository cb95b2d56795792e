"""ml-compiler-opt's way of learning, for comparison: PPO on one object-size reward per module.

It has that toolkit's network shape and PPO settings, on our runner and our agents, so that the
comparison is between the ways of learning and not between the implementations.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np
from absl import flags

from compiler_opt.build.baseline import Baseline
from compiler_opt.build.runner import Job, Record
from compiler_opt.clang.channel import Advisor
from compiler_opt.cli import session
from compiler_opt.cli.command import Command
from compiler_opt.cli.terminal import Terminal
from compiler_opt.settings import NetworkSettings, PpoSettings, Settings
from compiler_opt.policy.network import Network
from compiler_opt.policy.model import columns
from compiler_opt.process import atomic

_MODULES_PER_ROUND = 100
_BASELINE_DECAY = 0.8
_SETTINGS = Settings(
    network=NetworkSettings(layers=(40, 40, 20), dropout=(0.2, 0.2, 0.2), ignored_features=()),
    ppo=PpoSettings(
        steps=300,
        batch_size=256 * 16,
        learning_rate=3e-5,
        adam_epsilon=0.0003125,
        policy_l2_reg=1e-6,
        kl_cutoff_factor=2.0,
        initial_adaptive_kl_beta=1.0,
    ),
)


@dataclasses.dataclass(frozen=True)
class Sampling:
    """Inlines with the probability sigmoid(margin)."""

    network: Network
    seed: int

    @property
    def inputs(self) -> Sequence[str]:
        return self.network.inputs

    def advisor(self, names: list[str]) -> Advisor:
        rng, margin = np.random.default_rng(self.seed), self.network.margin_of(names)
        return lambda observation: margin(observation) > rng.logistic()


def main() -> None:
    command = Command("module_reward", __doc__)
    session.define_root_dir(command)
    command.path("data_path", "The corpus.", required=True)
    session.define_compiling(command)
    session.define_budget(command)
    command.run(_run)


def _run(options: flags.FlagValues) -> None:
    budget, terminal = session.budget(options), Terminal("module_reward")
    rng, ppo = np.random.default_rng(options.seed), _SETTINGS.ppo
    chosen = session.configure(options, terminal)
    with session.compiling(options, chosen, options.data_path, terminal) as (pool, corpus):
        baseline = Baseline(pool, corpus, budget, terminal)
        from compiler_opt.learn import cloning, export
        from compiler_opt.learn.agents import Batches

        names = pool.toolchain.features
        first = [c for _, compiles in baseline.programs for c in compiles if c.decisions]
        sites = np.concatenate([compiled.decisions.features for compiled in first])
        answers = np.concatenate([compiled.decisions.inlined for compiled in first])
        agents = cloning.cloned(names, sites, answers, _SETTINGS, rng)
        expected = np.array([size.text for size in pool.object_sizes(first)], float)
        round_seconds = 0.0
        while budget.remaining() > round_seconds + export.SECONDS:
            started, network = budget.elapsed(), agents.network()
            drawn = rng.permutation(len(first))[:_MODULES_PER_ROUND]
            jobs = [
                Job(first[i].module, Sampling(network, rng.integers(2**32)), record=Record.FEATURES)
                for i in drawn
            ]
            results = list(pool.results(jobs, terminal))
            drawn, results = drawn[[r.ok for r in results]], [r for r in results if r.ok]
            sizes = np.array([size.text for size in pool.object_sizes(results)])
            rewards = 1 - (sizes + 0.01) / (expected[drawn] + 0.01)
            expected[drawn] += (1 - _BASELINE_DECAY) * (sizes - expected[drawn])

            features = np.concatenate([result.decisions.features for result in results])
            actions = np.concatenate([result.decisions.inlined for result in results])
            advantages = np.repeat(rewards, [len(result.decisions) for result in results])
            rows = rng.integers(len(actions), size=(ppo.steps, ppo.batch_size))
            table = features[:, columns(network.inputs, names)]
            batches = Batches(table, rows, actions[rows], advantages[rows])
            agents.ppo(batches, network.margins(names, features)[rows])
            round_seconds = budget.elapsed() - started
        export.export(agents.network(), options.root_dir / "saved_policy", names, sites)
        atomic.write(options.root_dir / "compiles", str(pool.finished))


if __name__ == "__main__":
    main()
