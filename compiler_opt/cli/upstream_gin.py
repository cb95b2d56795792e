"""What ml-compiler-opt's gin bindings mean here. Each takes effect, is refused, or gets a note."""

import dataclasses
import difflib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from compiler_opt.errors import UserError

_IMPORT_ROOTS = ("compiler_opt", "tf_agents", "gin", "tensorflow", "__gin__")
# Upstream's files name a vocabulary there. Here it exists only after generate_vocab.
_SHIPPED_VOCABULARY = ("compiler_opt/rl/inlining/vocab", "compiler_opt/inlining/vocab")
# Upstream's usual noise, 0.5, becomes a share of flipped sites that works here.
_FLIP_SHARE_PER_PRECISION = 0.07


@dataclasses.dataclass(frozen=True)
class Reference:
    """`@module.name` or `%module.Enum.NAME`, by its last part."""

    name: str

    def __repr__(self) -> str:
        return f"@{self.name}"


@dataclasses.dataclass(frozen=True)
class _Only:
    """Holds already if it has one of `values`; any other is refused."""

    values: tuple[Any, ...]
    instead: str


@dataclasses.dataclass(frozen=True)
class _NoEffect:
    reason: str


@dataclasses.dataclass(frozen=True)
class _ByTrainer:
    """Upstream's `train_bc` and `train_locally` each have their own `train_eval`."""

    cloning: str
    ppo: str


_Rule = str | _Only | _NoEffect | _ByTrainer | Callable[[Any], dict[str, Any]]


def _only(instead: str, *values: Any) -> _Only:
    return _Only(values, instead)


def _vocabulary(folder: Any) -> dict[str, Any]:
    absent = isinstance(folder, str) and folder.rstrip("/").endswith(_SHIPPED_VOCABULARY)
    absent = absent and not Path(folder).is_dir()
    return {"NetworkSettings.quantile_file_dir": None if absent else folder}


def _noise(precision: Any) -> dict[str, Any]:
    number = isinstance(precision, int | float)
    share = min(max(precision * _FLIP_SHARE_PER_PRECISION, 0.001), 0.5) if number else None
    return {"EvolutionSettings.flip_share": share if number and precision > 0 else precision}


def _optimizer(kind: Any) -> dict[str, Any]:
    name = kind.name.lower() if isinstance(kind, Reference) else kind
    return {"EvolutionSettings.optimizer": name}


_ONE_STEP = "Credit is measured per decision, so there is no critic and no return to estimate."
_RAMPS = "Features are encoded as ramps between the vocabulary's quantiles. Set it to False."
_NO_IR2VEC = _only("IR2Vec embeddings are not supported. Set it to None.", None)
_SUMMARIES = _NoEffect("TensorBoard gets one point per round")
_NO_RND = _NoEffect("random network distillation is off")
_ADAM = _only("Use @tf.train.AdamOptimizer().", Reference("AdamOptimizer"), Reference("Adam"))
_WORKER_MANAGER = _only(
    "For a cluster, give --scheduler: see docs/cluster.md.", Reference("LocalWorkerPoolManager")
)
_NETWORK: dict[str, _Rule] = {
    "fc_layer_params": "NetworkSettings.layers",
    "dropout_layer_params": "NetworkSettings.dropout",
    "activation_fn": _only("The layers use @tf.keras.activations.relu.", Reference("relu")),
    "preprocessing_combiner": _only(
        "Use @tf.keras.layers.Concatenate().", Reference("Concatenate")
    ),
}
_TOOLS: dict[str, _Rule] = {
    "clang_path": "ToolPaths.clang",
    "llvm_size_path": "ToolPaths.llvm_size",
}
_CONFIGURABLES: dict[str, dict[str, _Rule]] = {
    "config_registry.get_configuration": {
        "implementation": _only(
            "Only @configs.InliningConfig is supported.", Reference("InliningConfig")
        )
    },
    "runners.InliningRunner": {
        **_TOOLS,
        "launcher_path": "ToolPaths.launcher",
        "ir2vec_vocab_path": _NO_IR2VEC,
        "create_observer_fns": _only("Observers are not supported; read report.json.", None, ()),
    },
    "env.InliningForSizeTask": _TOOLS,
    "env.get_inlining_env": _TOOLS,
    "problem_config.flags_to_add": {"add_flags": "FlagEdits.add"},
    "problem_config.flags_to_delete": {"delete_flags": "FlagEdits.delete"},
    "problem_config.flags_to_replace": {"replace_flags": "FlagEdits.replace"},
    "train_eval": {
        "agent_config_type": _only(
            "Use train_bc to clone and train_locally for PPO.",
            Reference("BCAgentConfig"),
            Reference("PPOAgentConfig"),
        ),
        "num_iterations": _ByTrainer("CloningSettings.steps", "PpoSettings.steps"),
        "batch_size": _ByTrainer("CloningSettings.batch_size", "PpoSettings.batch_size"),
        "train_sequence_length": _ByTrainer(
            "CloningSettings.sequence_length", "PpoSettings.sequence_length"
        ),
        "num_policy_iterations": "TrainingSettings.rounds",
        "num_modules": "TrainingSettings.modules_per_round",
        "warmstart_policy_dir": "TrainingSettings.warmstart_policy_dir",
        "moving_average_decay_rate": "TrainingSettings.label_decay",
        "deploy_policy_name": _NoEffect(
            "exploration changes chosen decisions of the greedy policy"
        ),
        "evaluation_interval": _SUMMARIES,
        "evaluation_logging_interval": _SUMMARIES,
        "use_random_network_distillation": _only("Untried sites are explored first anyway.", False),
        "dump_best_trajectory": _only("Use compiler-opt tune to keep the best decisions.", False),
        "worker_manager_class": _WORKER_MANAGER,
    },
    "inlining.config.get_observation_processing_layer_creator": {
        "quantile_file_dir": _vocabulary,
        "with_sqrt": _only(_RAMPS, False),
        "with_z_score_normalization": _only(_RAMPS, False),
        "ir2vec_with_z_score_normalization": _NoEffect("IR2Vec is off"),
        "eps": _NoEffect("there is no z-score"),
    },
    "inlining.config.get_inlining_signature_spec": {"ir2vec_vocab_path": _NO_IR2VEC},
    "inlining.config.get_nonnormalized_features": {"ir2vec_vocab_path": _NO_IR2VEC},
    "agents.create_agent": {
        "policy_network": _only(
            "Use @q_network.QNetwork or @actor_distribution_network.ActorDistributionNetwork.",
            Reference("QNetwork"),
            Reference("ActorDistributionNetwork"),
        )
    },
    "tf_agents.networks.q_network.QNetwork": _NETWORK,
    "tf_agents.networks.actor_distribution_network.ActorDistributionNetwork": _NETWORK,
    "tf.train.AdamOptimizer": {
        "learning_rate": _ByTrainer("CloningSettings.learning_rate", "PpoSettings.learning_rate"),
        "epsilon": _ByTrainer("CloningSettings.adam_epsilon", "PpoSettings.adam_epsilon"),
    },
    "constant_value_network.ConstantValueNetwork": {"constant_output_val": _only(_ONE_STEP, 0)},
    "behavioral_cloning_agent.BehavioralCloningAgent": {
        "optimizer": _ADAM,
        "gradient_clipping": "CloningSettings.gradient_clipping",
        "epsilon_greedy": _NoEffect("no saved_collect_policy is written"),
        "debug_summaries": _SUMMARIES,
        "summarize_grads_and_vars": _SUMMARIES,
    },
    "tf_agents.agents.ppo.ppo_agent.PPOAgent": {
        "optimizer": _ADAM,
        **{
            name: f"PpoSettings.{name}"
            for name in (
                *("importance_ratio_clipping", "entropy_regularization", "policy_l2_reg"),
                *("num_epochs", "log_prob_clipping", "gradient_clipping", "check_numerics"),
                *("kl_cutoff_factor", "kl_cutoff_coef", "initial_adaptive_kl_beta"),
                *("adaptive_kl_target", "adaptive_kl_tolerance"),
            )
        },
        **dict.fromkeys(
            (
                *("lambda_value", "discount_factor", "value_function_l2_reg", "value_clipping"),
                *("shared_vars_l2_reg", "value_pred_loss_coef", "use_gae", "use_td_lambda_return"),
            ),
            _only(f"{_ONE_STEP} Set it to 0.", 0, None),
        ),
        "normalize_rewards": _only("Use TrainingSettings.credit_cap to bound the credit.", False),
        "normalize_observations": _only(_RAMPS, False),
        "reward_norm_clipping": _NoEffect("rewards are not normalized"),
        "update_normalizers_in_train": _NoEffect("rewards are not normalized"),
        "compute_value_and_advantage_in_train": _NoEffect("advantages are measured"),
        "debug_summaries": _SUMMARIES,
        "summarize_grads_and_vars": _SUMMARIES,
    },
    "random_net_distillation.RandomNetworkDistillation": dict.fromkeys(
        (
            *("encoding_network", "learning_rate", "update_frequency", "fc_layer_params"),
            *("initial_intrinsic_reward_scale", "half_decay_steps"),
        ),
        _NO_RND,
    ),
    "es_trainer_lib.train": {
        "worker_class": _only("Only @InliningWorker is supported.", Reference("InliningWorker")),
        "worker_manager_class": _WORKER_MANAGER,
        "additional_compilation_flags": "FlagEdits.add",
        "delete_compilation_flags": "FlagEdits.delete",
        "replace_compilation_flags": lambda edits: {"FlagEdits.replace": edits or {}},
        "gradient_ascent_optimizer_type": _optimizer,
        **{name: f"EvolutionSettings.{name}" for name in ("beta1", "beta2", "momentum")},
        "perturbation_scale_epsilon": _NoEffect("the noise is scaled by the decisions it flips"),
    },
    "inlining_worker.InliningWorker": {
        **_TOOLS,
        "thread_count": _NoEffect("--num_workers sets the parallel compiles"),
    },
    "policy_utils.create_actor_policy": {
        "actor_network_ctor": _only(
            "Use @actor_distribution_network.ActorDistributionNetwork.",
            Reference("ActorDistributionNetwork"),
        ),
        "greedy": _NoEffect("policies are always greedy"),
    },
    "blackbox_learner.BlackboxLearnerConfig": {
        "total_steps": "EvolutionSettings.steps",
        "total_num_perturbations": "EvolutionSettings.pairs",
        "fvalues_normalization": "EvolutionSettings.normalize_rewards",
        "num_top_directions": "EvolutionSettings.top_pairs",
        "precision_parameter": _noise,
        "step_size": "EvolutionSettings.step_size",
        "save_best_policy": _NoEffect("saved_policy is always the best policy"),
        "blackbox_optimizer": _only("Use Algorithm.MONTE_CARLO.", Reference("MONTE_CARLO")),
        "estimator_type": _only("Use EstimatorType.ANTITHETIC.", Reference("ANTITHETIC")),
        "hyperparameters_update_method": _only(
            "Use UpdateMethod.NO_METHOD.", Reference("NO_METHOD")
        ),
        "evaluator": _only(
            "Use @blackbox_evaluator.SamplingBlackboxEvaluator.",
            Reference("SamplingBlackboxEvaluator"),
        ),
    },
    "blackbox_evaluator.SamplingBlackboxEvaluator": {
        "total_num_perturbations": _NoEffect("BlackboxLearnerConfig sets the perturbations"),
        "num_ir_repeats_within_worker": "EvolutionSettings.modules_per_pair",
    },
    "trainer.Trainer": {
        "checkpoint_interval": _NoEffect("every round ends with a checkpoint"),
        **dict.fromkeys(
            (
                *("log_interval", "summary_log_interval", "summary_export_interval"),
                *("summaries_flush_secs", "bc_percentage_correct"),
            ),
            _SUMMARIES,
        ),
    },
}
_RULES = {
    f"{configurable}.{parameter}": rule
    for configurable, rules in _CONFIGURABLES.items()
    for parameter, rule in rules.items()
}


def check_import(module: str, origin: str) -> None:
    if module.partition(".")[0] not in _IMPORT_ROOTS:
        raise UserError(
            f"{origin}: cannot import {module}: gin files set values here, and load no code. "
            "Remove the line."
        )


def full_name(name: str, origin: str) -> str:
    """As in gin, a name may have any number of its leading modules."""
    for full in _RULES:
        if f".{full}".endswith(f".{name}") or name.endswith(f".{full}"):
            return full
    short = [".".join(full.split(".")[-2:]) for full in _RULES]
    closest = difflib.get_close_matches(".".join(name.split(".")[-2:]), short, 1, 0.85)
    advice = (
        f"Did you mean {closest[0]}?" if closest else "docs/configuration.md lists what to use."
    )
    raise UserError(f"{origin}: {name} is not supported. {advice}")


class Translation:
    def __init__(self, command: str) -> None:
        self._cloning = command == "train_bc"
        self._without_effect: dict[str, list[str]] = {}

    def of(self, name: str, value: Any, origin: str) -> dict[str, Any]:
        """Our settings for one binding, given by its full name."""
        rule = _RULES[name]
        short = ".".join(name.split(".")[-2:])
        if isinstance(rule, _NoEffect):
            self._without_effect.setdefault(rule.reason, []).append(short)
            return {}
        if isinstance(rule, _Only):
            if value not in rule.values:
                raise UserError(f"{origin}: {short} = {value!r} is not supported. {rule.instead}")
            return {}
        if isinstance(rule, _ByTrainer):
            return {rule.cloning if self._cloning else rule.ppo: value}
        if not isinstance(rule, str):
            return rule(value)
        # Upstream's files bind several names to one tool's macro, which is None until it is set.
        return {} if value is None and rule.startswith("ToolPaths") else {rule: value}

    def notes(self) -> list[str]:
        return [
            f"no effect, because {reason}: {', '.join(names)}"
            for reason, names in self._without_effect.items()
        ]
