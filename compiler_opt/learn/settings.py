"""Everything about training that gin can set."""

import dataclasses
import os
E = lambda k, d: type(d)(os.environ.get(k, d))


@dataclasses.dataclass(frozen=True)
class NetworkSettings:
    # Widths of the hidden layers.
    layers: tuple[int, ...] = eval(E("LAYERS", "(128, 64)"))
    # A folder from generate_vocab. Without one, the quantiles come from the training data.
    quantile_file_dir: str | None = None
    # Features that the network does not see.
    ignored_features: tuple[str, ...] = tuple(E("IGN", "").split(","))


@dataclasses.dataclass(frozen=True)
class PpoSettings:
    # Gradient steps per round, on that round's labels.
    steps: int = E("PPO", 0)
    learning_rate: float = E("PPOLR", 3e-4)
    adam_epsilon: float = 1e-7
    importance_ratio_clipping: float = 0.2
    entropy_regularization: float = 0.003
    policy_l2_reg: float = 0.0
    gradient_clipping: float | None = None


@dataclasses.dataclass(frozen=True)
class CloningSettings:
    # Gradient steps to clone the heuristic, a trace or a foreign policy.
    steps: int = 1500
    batch_size: int = 256
    learning_rate: float = 3e-3


@dataclasses.dataclass(frozen=True)
class TrainingSettings:
    # Rounds to run in all. None runs until the time budget is spent.
    rounds: int | None = None
    # A policy directory to start from, instead of the cloned heuristic.
    warmstart_policy_dir: str | None = None
    # Exploring builds of each program per round.
    trials_per_round: int = E("K", 3)
    # Gradient steps per round that clone the best decisions found so far.
    cloning_steps: int = E("STEPS", 600)
    cloning_learning_rate: float = E("LR", 2e-3)
    batch_size: int = E("BATCH", 256)
    # How strongly unlabelled sites are held to the heuristic, relative to all labels together.
    anchor_weight: float = E("ANCHOR", 0.1)
    # What is left of a label's weight after its program's next round.
    label_decay: float = E("DECAY", 0.95)
    # No label counts for more bytes than this.
    credit_cap: float = E("CAP", 300.0)
    # The most labelled sites to keep per program; the oldest go first.
    max_labels: int = 100_000
    # The share of each program's modules that give no labels, to show how the policy carries over.
    held_out_fraction: float = 0.05


@dataclasses.dataclass(frozen=True)
class Settings:
    network: NetworkSettings = NetworkSettings()
    cloning: CloningSettings = CloningSettings()
    ppo: PpoSettings = PpoSettings()
    training: TrainingSettings = TrainingSettings()
