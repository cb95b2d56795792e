"""PPO and cloning on one network. The only module that knows tf-agents."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from compiler_opt.learn.backend import quietly, tf
from compiler_opt.learn.settings import PpoSettings
from compiler_opt.policy.network import Network

with quietly():
    import tensorflow_probability as tfp
    from tf_agents.agents.behavioral_cloning.behavioral_cloning_agent import BehavioralCloningAgent
    from tf_agents.agents.ppo.ppo_agent import PPOAgent
    from tf_agents.networks import network as agent_network
    from tf_agents.specs import BoundedTensorSpec
    from tf_agents.trajectories import StepType, Trajectory, time_step_spec

_ACTION_SPEC = BoundedTensorSpec((), tf.int32, 0, 1)


def margins(network: Network, weights: Any, features: tf.Tensor) -> tf.Tensor:
    """`Network.margins` in TensorFlow, for a matrix of features. The result has one column.

    It keeps to dense and elementwise operators, which every way of embedding a model supports.
    """
    encoding = network.encoding
    spread = np.eye(len(encoding.inputs), dtype=np.float32)[:, encoding.source]
    values = tf.matmul(features, spread) * encoding.scale + encoding.offset
    values = tf.minimum(tf.nn.relu(values), 1.0)
    for layer in range(0, len(weights), 2):
        values = tf.matmul(tf.nn.relu(values) if layer else values, weights[layer])
        values += weights[layer + 1]
    return values


class _Actor(agent_network.Network):
    def __init__(self, spec: tf.TensorSpec, start: Network) -> None:
        super().__init__(spec, name="actor")
        self._forward = lambda features: margins(start, self.arrays, features)
        self.arrays = [tf.Variable(w, name=f"weights{i}") for i, w in enumerate(start.weights)]

    def logits(self, observation: tf.Tensor) -> tf.Tensor:
        margin = self._forward(tf.reshape(observation, (-1, observation.shape[-1])))
        margin = tf.reshape(margin, tf.shape(observation)[:-1])
        return tf.stack([tf.zeros_like(margin), margin], axis=-1)

    def call(self, observation: tf.Tensor, step_type: Any = None, network_state: Any = ()) -> Any:
        return tfp.distributions.Categorical(self.logits(observation)), network_state


class _NoCritic(agent_network.Network):
    """Credit is already the difference to the policy's own choice, so the baseline is zero."""

    def call(self, observation: tf.Tensor, step_type: Any = None, network_state: Any = ()) -> Any:
        return tf.zeros(tf.shape(observation)[:-1]), network_state


def _trajectory(features: tf.Tensor, actions: tf.Tensor, info: Any = ()) -> Trajectory:
    middle = tf.fill(tf.shape(actions), StepType.MID)
    zeros = tf.zeros(tf.shape(actions))
    return Trajectory(middle, features, actions, info, middle, zeros, zeros)


@dataclasses.dataclass(frozen=True)
class Batches:
    """Arrays of shape [steps, batch]; `features` has the network's inputs on a third axis."""

    features: np.ndarray
    actions: np.ndarray
    # The weight of each example for cloning; its advantage for PPO.
    values: np.ndarray


class Agents:
    """Trains a copy of `start`. Each method takes one gradient step per batch."""

    def __init__(self, start: Network, ppo: PpoSettings | None = None) -> None:
        self._encoding = start.encoding
        spec = tf.TensorSpec((len(start.inputs),), tf.float32)
        self._actor = _Actor(spec, start)
        self._cloning_rate = tf.Variable(0.0)
        optimizer = tf.keras.optimizers.legacy.Adam(lambda: self._cloning_rate)
        cloning = BehavioralCloningAgent(time_step_spec(spec), _ACTION_SPEC, self._actor, optimizer)
        self._clone = self._loop(
            lambda features, actions, weights, _: cloning.train(
                _trajectory(features, actions), weights
            )
        )
        if ppo:
            self._ppo = self._loop(self._ppo_step(spec, ppo))

    def network(self) -> Network:
        return Network(self._encoding, tuple(array.numpy() for array in self._actor.arrays))

    def clone(self, batches: Batches, learning_rate: float) -> float:
        """Minimizes weighted cross-entropy. Returns the mean loss."""
        return self._run(self._clone, batches, np.zeros(batches.actions.shape), learning_rate)

    def ppo(self, batches: Batches, old_margins: np.ndarray) -> float:
        """Maximizes PPO's clipped objective, around the policy that had `old_margins`."""
        return self._run(self._ppo, batches, old_margins, 0)

    def _run(self, loop: Any, batches: Batches, old: np.ndarray, rate: float) -> float:
        floats = (np.asarray(a, np.float32) for a in (batches.features, batches.values, old, rate))
        return float(loop(batches.actions.astype(np.int32), *floats))

    def _loop(self, step: Callable[..., Any]) -> Any:
        """All steps in one graph call, so that Python costs nothing per step."""
        matrix = tf.TensorSpec((None, None), tf.float32)
        cube = tf.TensorSpec((None, None, len(self._encoding.inputs)), tf.float32)
        signature = (tf.TensorSpec((None, None), tf.int32), cube, matrix, matrix, tf.TensorSpec(()))

        def loop(actions: Any, features: Any, values: Any, old: Any, rate: Any) -> tf.Tensor:
            steps = tf.shape(actions)[0]

            def body(index: tf.Tensor, total: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
                # The rate falls to zero, so that the result is not the last batch's noise.
                self._cloning_rate.assign(rate * tf.cast(1 - index / steps, tf.float32))
                loss = step(features[index], actions[index], values[index], old[index]).loss
                return index + 1, total + loss

            _, total = tf.while_loop(
                lambda index, _: index < steps, body, (0, 0.0), parallel_iterations=1
            )
            return total / tf.cast(steps, tf.float32)

        return tf.function(loop, input_signature=signature, autograph=False)

    def _ppo_step(self, spec: tf.TensorSpec, settings: PpoSettings) -> Callable[..., Any]:
        agent = PPOAgent(
            time_step_spec(spec),
            _ACTION_SPEC,
            tf.keras.optimizers.legacy.Adam(settings.learning_rate, epsilon=settings.adam_epsilon),
            self._actor,
            _NoCritic(spec),
            importance_ratio_clipping=settings.importance_ratio_clipping,
            entropy_regularization=settings.entropy_regularization,
            policy_l2_reg=settings.policy_l2_reg,
            gradient_clipping=settings.gradient_clipping,
            num_epochs=1,
            value_pred_loss_coef=0.0,
            normalize_rewards=False,
            normalize_observations=False,
            initial_adaptive_kl_beta=0.0,
            kl_cutoff_factor=0.0,
            compute_value_and_advantage_in_train=False,
            update_normalizers_in_train=False,
        )

        def step(features: Any, actions: Any, advantages: Any, old: Any) -> Any:
            zeros = tf.zeros_like(old)[None]
            info = {
                "dist_params": {"logits": tf.stack([zeros, old[None]], axis=-1)},
                "value_prediction": zeros,
                "return": advantages[None],
                "advantage": advantages[None],
            }
            return agent.train(_trajectory(features[None], actions[None], info))

        return step
