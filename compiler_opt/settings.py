"""Everything about training and searching that gin can set."""

import dataclasses
import math
import typing
from typing import Annotated, Any, Literal


@dataclasses.dataclass(frozen=True)
class Range:
    low: float
    high: float = math.inf

    def holds(self, value: float) -> bool:
        return self.low <= value <= self.high


Count = Annotated[int, Range(0)]
Positive = Annotated[int, Range(1)]
Amount = Annotated[float, Range(0)]
Share = Annotated[float, Range(0, 1)]
Decay = Annotated[float, Range(0, 0.99999)]


def describe(hint: Any) -> str:
    """A setting's type, in words."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is Annotated:
        limits = arguments[1]
        upper = f" to {limits.high}" if limits.high < math.inf else " up"
        return f"{describe(arguments[0])} from {limits.low}{upper}"
    if origin is Literal:
        return " or ".join(map(repr, arguments))
    if type(None) in arguments:
        return f"{describe(arguments[0])}, or None"
    if arguments:
        return (
            f"a {'dict' if arguments[1:] == (str,) else 'list'}, each item {describe(arguments[0])}"
        )
    return {int: "a whole number", float: "a number", str: "a string", bool: "True or False"}[hint]


@dataclasses.dataclass(frozen=True)
class NetworkSettings:
    # Widths of the hidden layers. None keeps a warm start's, or else takes the default ones.
    layers: tuple[Positive, ...] | None = None
    # The dropout rate after each hidden layer, while cloning.
    dropout: tuple[Annotated[float, Range(0, 0.99)], ...] | None = (0.3, 0.3)
    # A folder from generate_vocab. Without one, the quantiles come from the training data.
    quantile_file_dir: str | None = None
    # Features that the network does not see. These describe the caller and the module: with them
    # it treats the copies of one function differently, which keeps callees alive and breaks folds.
    ignored_features: tuple[str, ...] = (
        "callsite_height",
        "caller_users",
        "caller_basic_block_count",
        "caller_conditionally_executed_blocks",
        "node_count",
        "edge_count",
    )


@dataclasses.dataclass(frozen=True)
class CloningSettings:
    """Cloning the heuristic, a trace or another tool's policy."""

    steps: Positive = 1500
    batch_size: Positive = 256
    # Decisions per batch entry. They are drawn independently, so it multiplies the batch size.
    sequence_length: Positive = 1
    learning_rate: Amount = 3e-3
    adam_epsilon: Amount = 1e-7
    gradient_clipping: Amount | None = None


@dataclasses.dataclass(frozen=True)
class PpoSettings:
    # Batches per round. With None, PPO runs only if cloning does not. See `Settings.ppo_steps`.
    steps: Count | None = None
    batch_size: Positive = 512
    sequence_length: Positive = 1
    learning_rate: Amount = 1e-3
    adam_epsilon: Amount = 1e-7
    # The rest go to tf-agents' PPOAgent as they are.
    importance_ratio_clipping: Amount = 0.2
    entropy_regularization: Amount = 0.003
    policy_l2_reg: Amount = 0.0
    num_epochs: Positive = 3
    log_prob_clipping: Amount = 0.0
    gradient_clipping: Amount | None = None
    check_numerics: bool = False
    kl_cutoff_factor: Amount = 0.0
    kl_cutoff_coef: Amount = 1000.0
    initial_adaptive_kl_beta: Amount = 0.0
    adaptive_kl_target: Amount = 0.01
    adaptive_kl_tolerance: Amount = 0.3


@dataclasses.dataclass(frozen=True)
class TrainingSettings:
    # Rounds to run in all. None runs until the time budget is spent.
    rounds: Count | None = None
    # A policy directory to start from, instead of the cloned heuristic.
    warmstart_policy_dir: str | None = None
    # Exploring builds per round, of the program that teaches most. The others get fewer.
    trials_per_round: Positive = 3
    # If set, the trials per round are as many as compile about this many modules.
    modules_per_round: Positive | None = None
    # Gradient steps that clone the best decisions found so far, per label that is new in the round.
    cloning_steps_per_label: Amount = 0.25
    cloning_learning_rate: Amount = 2e-3
    # What a guess that the starting policy is right counts for, beside a measured label.
    anchor_weight: Amount = 0.1
    # What is left of a label's weight each time its program is measured again.
    label_decay: Share = 0.95
    # No label counts for more bytes than this.
    credit_cap: Annotated[float, Range(1)] = 1500.0
    # The most labelled sites to keep per program; the oldest go first.
    max_labels: Positive = 100_000
    # The share of each program's modules that give no labels, to show how the policy carries over.
    held_out_fraction: Annotated[float, Range(0, 0.5)] = 0.05


@dataclasses.dataclass(frozen=True)
class EvolutionSettings:
    """`es_trainer`. Its warm start is `TrainingSettings.warmstart_policy_dir`."""

    # Steps to take in all. None runs until the time budget is spent.
    steps: Count | None = None
    # Antithetic pairs of perturbations per step.
    pairs: Positive = 20
    # Modules that each pair compiles and links. None takes a whole program.
    modules_per_pair: Positive | None = 4
    # The directions to search in.
    dimensions: Positive = 21
    # The share of the distinct call sites that a perturbation decides otherwise. It sets the noise.
    flip_share: Annotated[float, Range(0.001, 0.5)] = 0.035
    # In standard deviations of that noise.
    step_size: Annotated[float, Range(0, 100)] = 0.7
    # Whether a step ignores the scale of its rewards.
    normalize_rewards: bool = True
    # If not 0, only this many pairs count: those whose two rewards differ most.
    top_pairs: Count = 0
    optimizer: Literal["adam", "momentum"] = "adam"
    # Adam's decay rates, and the other optimizer's.
    beta1: Decay = 0.6
    beta2: Decay = 0.999
    momentum: Decay = 0.5


@dataclasses.dataclass(frozen=True)
class SearchSettings:
    """The search of `tune` and `shrink`."""

    # Trials before their winners are confirmed. More save builds, but their winners collide more.
    trials_per_step: Positive = 3
    # The builds that a step may spend on confirming its winners.
    builds_per_confirmation: Positive = 2
    # The search gives up once it has found nothing for as long as it had found gains, and for at
    # least this many trials.
    patience: Positive = 40
    # The most steps that a run gives to one kind of change. None sets no limit.
    steps_per_kind: Positive | None = None


@dataclasses.dataclass(frozen=True)
class Settings:
    network: NetworkSettings = NetworkSettings()
    cloning: CloningSettings = CloningSettings()
    ppo: PpoSettings = PpoSettings()
    training: TrainingSettings = TrainingSettings()
    evolution: EvolutionSettings = EvolutionSettings()
    search: SearchSettings = SearchSettings()

    @property
    def ppo_steps(self) -> int:
        if self.ppo.steps is None:
            return 0 if self.training.cloning_steps_per_label else 200
        return self.ppo.steps
