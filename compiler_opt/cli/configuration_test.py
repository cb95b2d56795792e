import dataclasses
from pathlib import Path

import pytest

from compiler_opt import settings
from compiler_opt.cli import configuration
from compiler_opt.errors import UserError

SHIPPED = "compiler_opt/rl/inlining/gin_configs"

# The names and values that ml-compiler-opt's users have in their files.
COMMON = """
import compiler_opt.rl.inlining.env
config_registry.get_configuration.implementation=@configs.InliningConfig
clang_path=None
llvm_size_path=None
launcher_path=None
ir2vec_vocab_path=None
env.InliningForSizeTask.llvm_size_path=%llvm_size_path
env.get_inlining_env.clang_path=%clang_path
problem_config.flags_to_add.add_flags=()
problem_config.flags_to_delete.delete_flags=('-split-dwarf-file',
    '-split-dwarf-output',)
problem_config.flags_to_replace.replace_flags={}
""" + "".join(
    f"runners.InliningRunner.{name}_path=%{name}_path\n"
    for name in ("clang", "llvm_size", "launcher", "ir2vec_vocab")
)
SHARED = {
    "inlining.config.get_observation_processing_layer_creator": (
        "quantile_file_dir='compiler_opt/rl/inlining/vocab' with_sqrt=False "
        "with_z_score_normalization=False"
    )
}
LAYERS = (
    "fc_layer_params=(40,40,20) preprocessing_combiner=@tf.keras.layers.Concatenate() "
    "activation_fn=@tf.keras.activations.relu "
)
AGENT = (
    "optimizer=@tf.train.AdamOptimizer() gradient_clipping=None debug_summaries=True "
    "summarize_grads_and_vars=True "
)
CLONING = {
    **SHARED,
    "train_eval": (
        "agent_config_type=@agents.BCAgentConfig num_iterations=100000 batch_size=64 "
        "train_sequence_length=1"
    ),
    "create_agent": "policy_network=@q_network.QNetwork",
    "QNetwork": LAYERS + "dropout_layer_params=(0.2,0.2,0.2)",
    "tf.train.AdamOptimizer": "learning_rate=0.001 epsilon=0.0003125",
    "BehavioralCloningAgent": AGENT + "epsilon_greedy=0.1",
}
PPO = {
    **SHARED,
    "train_eval": (
        "agent_config_type=@agents.PPOAgentConfig num_iterations=300 batch_size=256 "
        "train_sequence_length=16 num_policy_iterations=3000 num_modules=100 "
        "warmstart_policy_dir='' deploy_policy_name='saved_collect_policy' "
        "moving_average_decay_rate=0.8 use_random_network_distillation=False"
    ),
    "get_observation_processing_layer_creator": "ir2vec_with_z_score_normalization=True",
    "inlining.config.get_inlining_signature_spec": "ir2vec_vocab_path=%ir2vec_vocab_path",
    "create_agent": "policy_network=@actor_distribution_network.ActorDistributionNetwork",
    "ActorDistributionNetwork": LAYERS + "dropout_layer_params=None",
    "tf.train.AdamOptimizer": "learning_rate=0.00003 epsilon=0.0003125",
    "ConstantValueNetwork": "constant_output_val=0",
    "PPOAgent": AGENT
    + (
        "importance_ratio_clipping=0.2 lambda_value=0.0 discount_factor=0.0 "
        "entropy_regularization=0.003 policy_l2_reg=0.000001 value_function_l2_reg=0.0 "
        "shared_vars_l2_reg=0.0 value_pred_loss_coef=0.0 num_epochs=1 use_gae=False "
        "use_td_lambda_return=False normalize_rewards=False reward_norm_clipping=10.0 "
        "normalize_observations=False log_prob_clipping=0.0 kl_cutoff_factor=2.0 "
        "kl_cutoff_coef=1000.0 initial_adaptive_kl_beta=1.0 adaptive_kl_target=0.01 "
        "adaptive_kl_tolerance=0.3 value_clipping=None check_numerics=False "
        "compute_value_and_advantage_in_train=True update_normalizers_in_train=True"
    ),
    "RandomNetworkDistillation": (
        "encoding_network=@encoding_network.EncodingNetwork learning_rate=1e-4 update_frequency=2 "
        "fc_layer_params=[32,128] initial_intrinsic_reward_scale=1.0 half_decay_steps=10000"
    ),
}
EVOLUTION = {
    "get_observation_processing_layer_creator": "quantile_file_dir='compiler_opt/inlining/vocab/'",
    "ActorDistributionNetwork": "fc_layer_params=(64,64,64,64) dropout_layer_params=None",
    "policy_utils.create_actor_policy": (
        "actor_network_ctor=@actor_distribution_network.ActorDistributionNetwork"
    ),
    "InliningWorker": "thread_count=128 clang_path=%clang_path llvm_size_path=%llvm_size_path",
    "compiler_opt.es.es_trainer_lib.train": (
        "worker_class=@InliningWorker delete_compilation_flags=('-fprofile-sample-use',) "
        "replace_compilation_flags=() momentum=0.9 "
        "gradient_ascent_optimizer_type=%es_trainer_lib.GradientAscentOptimizerType.MOMENTUM "
        "worker_manager_class=@local_worker_manager.LocalWorkerPoolManager"
    ),
    "BlackboxLearnerConfig": (
        "total_steps=10000 total_num_perturbations=100 fvalues_normalization=True "
        "num_top_directions=0 precision_parameter=0.5 step_size=0.5 save_best_policy=True "
        "evaluator=@blackbox_evaluator.SamplingBlackboxEvaluator "
        "blackbox_optimizer=%blackbox_optimizers.Algorithm.MONTE_CARLO "
        "estimator_type=%blackbox_optimizers.EstimatorType.ANTITHETIC "
        "hyperparameters_update_method=%blackbox_optimizers.UpdateMethod.NO_METHOD"
    ),
    "blackbox_evaluator.SamplingBlackboxEvaluator": (
        "total_num_perturbations=100 num_ir_repeats_within_worker=1"
    ),
}


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def users_copy(bindings):
    Path(SHIPPED).mkdir(parents=True)
    Path(SHIPPED, "common.gin").write_text(COMMON)
    lines = ["import gin.tf.external_configurables", "import tf_agents.networks.q_network"]
    lines.append(f"include '{SHIPPED}/common.gin'")
    lines += [f"{name}.{binding}" for name, text in bindings.items() for binding in text.split()]
    Path("mine.gin").write_text("\n".join(lines))
    return ["mine.gin"]


def test_upstreams_cloning_file_takes_effect():
    chosen = configuration.read(users_copy(CLONING), ["clang_path='/x/clang'"], "train_bc")
    assert chosen.tools.clang == "/x/clang"
    assert chosen.edits.delete == ("-split-dwarf-file", "-split-dwarf-output")
    assert chosen.settings.cloning == settings.CloningSettings(100_000, 64, 1, 0.001, 0.0003125)
    assert (chosen.settings.network.layers, chosen.settings.network.dropout) == (
        (40, 40, 20),
        (0.2,) * 3,
    )
    assert any("epsilon_greedy" in note for note in chosen.notes)


def test_upstreams_ppo_file_takes_effect(corpus_dir):
    from compiler_opt.testing import commands

    files, overrides = (
        users_copy(PPO),
        [
            "train_eval.num_policy_iterations=1",
            "train_eval.num_modules=6",
            "train_eval.num_iterations=20",
            "CloningSettings.steps=100",
        ],
    )
    learning = configuration.read(files, [], "train_locally").settings
    assert (learning.ppo.steps, learning.ppo.learning_rate, learning.ppo.kl_cutoff_factor) == (
        300,
        3e-5,
        2,
    )
    assert (learning.training.rounds, learning.training.modules_per_round) == (3000, 100)
    finished = commands.succeed(
        "train_locally",
        data_path=corpus_dir,
        root_dir="out",
        gin_files=files,
        gin_bindings=overrides,
    )
    assert "% smaller" in finished.stdout and "no effect" in finished.stderr


@pytest.mark.parametrize(
    ("bindings", "command"),
    [(CLONING, "train_bc"), (PPO, "train_locally"), (EVOLUTION, "es_trainer")],
)
def test_a_copied_file_may_include_our_common_gin(bindings, command):
    files = users_copy(bindings)
    theirs = configuration.read(files, [], command)
    Path(SHIPPED, "common.gin").unlink()
    assert configuration.read(files, [], command).settings == theirs.settings


def test_upstreams_evolution_files_take_effect():
    chosen = configuration.read(users_copy(EVOLUTION), [], "es_trainer")
    assert chosen.edits.delete == ("-fprofile-sample-use",)
    assert chosen.settings.network == settings.NetworkSettings((64,) * 4, None)
    assert chosen.settings.evolution == settings.EvolutionSettings(
        10_000, 100, 1, step_size=0.5, optimizer="momentum", momentum=0.9
    )


@pytest.mark.parametrize(
    "path",
    [
        *(f"{SHIPPED}/{n}.gin" for n in ("common", "ppo_nn_agent", "behavioral_cloning_nn_agent")),
        *(
            f"compiler_opt/es/inlining/gin_configs/{n}.gin"
            for n in ("inlining", "blackbox_learner")
        ),
    ],
)
def test_the_shipped_files_are_found_anywhere_and_hold_the_defaults(path):
    assert configuration.read([path], [], "any") == configuration.read([], [], "any")


def test_the_last_binding_wins_under_either_name():
    ours, theirs = "PpoSettings.steps=1", "train_eval.num_iterations=2"
    assert configuration.read([], [ours, theirs], "train_locally").settings.ppo.steps == 2
    assert configuration.read([], [theirs, ours], "train_locally").settings.ppo.steps == 1


def test_a_file_saved_on_windows_reads_the_same():
    Path("a.gin").write_bytes(b"\xef\xbb\xbf# rounds\r\n\r\nTrainingSettings.rounds = 7\r\n")
    assert configuration.read(["a.gin"], [], "any").settings.training.rounds == 7


@pytest.mark.parametrize(
    ("binding", "message"),
    [
        ("PPOAgent.discount_factor=0.9", "discount_factor = 0.9 is not supported.*Set it to 0"),
        ("train_eval.worker_manager_class=@mine.Cluster", "give --scheduler"),
        ("BlackboxLearnerConfig.estimator_type=%EstimatorType.FORWARD_FD", "Use .*ANTITHETIC"),
        ("BlackboxLearnerConfig.precision_parameter=0", "precision_parameter must be a number"),
        ("DqnAgent.gamma=1", "DqnAgent.gamma is not supported"),
        ("train_eval.num_module=3", "Did you mean train_eval.num_modules"),
        ("TrainingSettings.round=3", "TrainingSettings has rounds"),
        ("TrainingSettings.rounds=-1", "must be a whole number from 0 up, or None"),
        ("NetworkSettings.layers=8", "must be a list"),
        ("problem_config.flags_to_add.add_flags='-g'", "must be a list"),
        ("clang_path=/bin/clang", "needs quotes"),
        ("PpoSettings.steps=%absent", "%absent has no value"),
        ("import my_plugin", "cannot import my_plugin"),
        ("include 'absent.gin'", "no gin file absent.gin"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(binding, message):
    with pytest.raises(UserError, match=message):
        configuration.read([], [binding], "train_locally")


def test_a_macro_that_nothing_reads_is_pointed_out():
    assert "clangpath" in configuration.read([], ["clangpath='x'"], "any").notes[0]


def test_every_setting_is_documented():
    page = (Path(__file__).parents[2] / "docs/configuration.md").read_text()
    for section in vars(settings.Settings()).values():
        for field in dataclasses.fields(section):
            assert f"`{field.name}`" in page
