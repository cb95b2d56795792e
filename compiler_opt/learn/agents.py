"""PPO and cloning on one network. The only module that knows tf-agents."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from compiler_opt.export.tf_import import quietly, tf
from compiler_opt.learn.settings import PpoSettings, Settings
from compiler_opt.policy.network import Network

with quietly():
    import tensorflow_probability as tfp
    from tf_agents.agents.behavioral_cloning.behavioral_cloning_agent import BehavioralCloningAgent
    from tf_agents.agents.ppo.ppo_agent import PPOAgent
    from tf_agents.networks import network as agent_network
    from tf_agents.specs import BoundedTensorSpec
    from tf_agents.trajectories import StepType, Trajectory, time_step_spec

# The legacy Adam is one fused operator per array.
_Adam = tf.keras.optimizers.legacy.Adam
_ACTION_SPEC = BoundedTensorSpec((), tf.int32, 0, 1)


def margins(
    network: Network, weights: Any, features: tf.Tensor, dropout: Sequence[float] = ()
) -> tf.Tensor:
    """`Network.margins` in TensorFlow, for a matrix of features. The result has one column.

    It keeps to dense and elementwise operators, which every way of embedding a model supports.
    """
    encoding = network.encoding
    spread = np.eye(len(encoding.inputs), dtype=np.float32)[:, encoding.source]
    values = tf.matmul(features, spread) * encoding.scale + encoding.offset
    values = tf.minimum(tf.nn.relu(values), 1.0)
    for layer in range(0, len(weights), 2):
        if layer:
            values = tf.nn.relu(values)
            for rate in dropout[layer // 2 - 1 : layer // 2]:
                values = tf.nn.dropout(values, rate, seed=layer)
        values = tf.matmul(values, weights[layer]) + weights[layer + 1]
    return values


class _Actor(agent_network.Network):
    def __init__(self, spec: tf.TensorSpec, start: Network) -> None:
        super().__init__(spec, name="actor")
        # PPOAgent finds the arrays to regularize by the word "kernel".
        self.arrays = [
            tf.Variable(array, name=f"{'bias' if index % 2 else 'kernel'}{index // 2}")
            for index, array in enumerate(start.weights)
        ]
        self._forward = lambda features, dropout: margins(start, self.arrays, features, dropout)

    def logits(self, observation: tf.Tensor, dropout: Sequence[float] = ()) -> tf.Tensor:
        margin = self._forward(tf.reshape(observation, (-1, observation.shape[-1])), dropout)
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
    """`features` is a table of the network's inputs. The others have the shape [steps, batch]."""

    features: np.ndarray
    rows: np.ndarray
    actions: np.ndarray
    # The weight of each example for cloning; its advantage for PPO.
    values: np.ndarray


class Agents:
    """Trains a copy of `start`. Each method takes one gradient step per batch."""

    def __init__(self, start: Network, settings: Settings) -> None:
        self._encoding = start.encoding
        spec = tf.TensorSpec((len(start.inputs),), tf.float32)
        self._actor = _Actor(spec, start)
        self._cloning_rate = tf.Variable(0.0)

        def cross_entropy(experience: Trajectory, training: bool) -> tf.Tensor:
            logits = self._actor.logits(experience.observation, settings.network.dropout or ())
            return tf.nn.sparse_softmax_cross_entropy_with_logits(experience.action, logits)

        cloning = BehavioralCloningAgent(
            time_step_spec(spec),
            _ACTION_SPEC,
            self._actor,
            _Adam(lambda: self._cloning_rate, epsilon=settings.cloning.adam_epsilon),
            loss_fn=cross_entropy,
            gradient_clipping=settings.cloning.gradient_clipping,
        )
        self._clone = self._loop(
            lambda features, actions, weights, _: cloning.train(
                _trajectory(features, actions), weights
            )
        )
        self._ppo = self._loop(self._ppo_step(spec, settings.ppo))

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
        return float(loop(batches.rows.astype(np.int32), batches.actions.astype(np.int32), *floats))

    def _loop(self, step: Callable[..., Any]) -> Any:
        """All steps in one graph call, so that Python costs nothing per step."""
        whole, real = (tf.TensorSpec((None, None), dtype) for dtype in (tf.int32, tf.float32))
        table = tf.TensorSpec((None, len(self._encoding.inputs)), tf.float32)
        signature = (whole, whole, table, real, real, tf.TensorSpec(()))

        def loop(rows: Any, actions: Any, features: Any, values: Any, old: Any, rate: Any) -> Any:
            steps = tf.shape(actions)[0]

            def body(index: tf.Tensor, total: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
                # The rate falls to zero, so that the result is not the last batch's noise.
                self._cloning_rate.assign(rate * tf.cast(1 - index / steps, tf.float32))
                loss = step(
                    tf.gather(features, rows[index]), actions[index], values[index], old[index]
                ).loss
                return index + 1, total + loss

            _, total = tf.while_loop(
                lambda index, _: index < steps, body, (0, 0.0), parallel_iterations=1
            )
            return total / tf.cast(steps, tf.float32)

        return tf.function(loop, input_signature=signature, autograph=False)

    def _ppo_step(self, spec: tf.TensorSpec, settings: PpoSettings) -> Callable[..., Any]:
        ours = ("steps", "batch_size", "sequence_length", "learning_rate", "adam_epsilon")
        agent = PPOAgent(
            time_step_spec(spec),
            _ACTION_SPEC,
            _Adam(settings.learning_rate, epsilon=settings.adam_epsilon),
            self._actor,
            _NoCritic(spec),
            **{name: value for name, value in vars(settings).items() if name not in ours},
            value_pred_loss_coef=0.0,
            normalize_rewards=False,
            normalize_observations=False,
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
