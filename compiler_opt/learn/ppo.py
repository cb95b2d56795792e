"""PPO on a network. The only module that knows tf-agents."""

from typing import Any

import numpy as np

from compiler_opt.export.model import margins
from compiler_opt.export.tf_import import importing, tf
from compiler_opt.learn.cloning import Batches
from compiler_opt.policy.network import Network
from compiler_opt.settings import PpoSettings

with importing():
    import tensorflow_probability as tfp
    from tf_agents.agents.ppo.ppo_agent import PPOAgent
    from tf_agents.networks import network as agent_network
    from tf_agents.specs import BoundedTensorSpec
    from tf_agents.trajectories import StepType, Trajectory, time_step_spec

# The other settings go to `PPOAgent` as they are.
_OWN_SETTINGS = ("steps", "batch_size", "sequence_length", "learning_rate", "adam_epsilon")


def _logits(margin: tf.Tensor) -> tf.Tensor:
    return tf.stack([tf.zeros_like(margin), margin], axis=-1)


class _Actor(agent_network.Network):
    def __init__(self, spec: tf.TensorSpec, start: Network) -> None:
        super().__init__(spec, name="actor")
        # PPOAgent finds the arrays to regularize by the word "kernel".
        self.arrays = [
            tf.Variable(array, name=f"{'bias' if index % 2 else 'kernel'}{index // 2}")
            for index, array in enumerate(start.weights)
        ]
        self._forward = lambda features: margins(start.encoding, self.arrays, features)

    def call(self, observation: tf.Tensor, step_type: Any = None, network_state: Any = ()) -> Any:
        margin = self._forward(tf.reshape(observation, (-1, observation.shape[-1])))
        margin = tf.reshape(margin, tf.shape(observation)[:-1])
        return tfp.distributions.Categorical(_logits(margin)), network_state


class _NoCritic(agent_network.Network):
    """Credit is already the difference to the policy's own choice, so the baseline is zero."""

    def call(self, observation: tf.Tensor, step_type: Any = None, network_state: Any = ()) -> Any:
        return tf.zeros(tf.shape(observation)[:-1]), network_state


class Ppo:
    """For networks of the shape of `start`. Adam's moments last from one call to the next."""

    def __init__(self, start: Network, settings: PpoSettings) -> None:
        spec = tf.TensorSpec((len(start.inputs),), tf.float32)
        self._actor = _Actor(spec, start)
        self._agent = PPOAgent(
            time_step_spec(spec),
            BoundedTensorSpec((), tf.int32, 0, 1),
            # The legacy Adam is one fused operator per array.
            tf.keras.optimizers.legacy.Adam(settings.learning_rate, epsilon=settings.adam_epsilon),
            self._actor,
            _NoCritic(spec),
            **{name: value for name, value in vars(settings).items() if name not in _OWN_SETTINGS},
            value_pred_loss_coef=0.0,
            normalize_rewards=False,
            normalize_observations=False,
            compute_value_and_advantage_in_train=False,
            update_normalizers_in_train=False,
        )
        whole, real = (tf.TensorSpec((None, None), dtype) for dtype in (tf.int32, tf.float32))
        signature = (whole, whole, tf.TensorSpec((None, len(start.inputs)), tf.float32), real, real)
        # All steps are one graph call, so that Python costs nothing per step.
        self._train = tf.function(self._steps, input_signature=signature, autograph=False)

    def fit(self, network: Network, batches: Batches) -> tuple[Network, float]:
        """Maximizes the clipped objective around `network`, with a step per batch."""
        for variable, array in zip(self._actor.arrays, network.weights, strict=True):
            variable.assign(array)
        old_margins = network.margins(network.inputs, batches.features)[batches.rows]
        whole = (each.astype(np.int32) for each in (batches.rows, batches.actions))
        real = (each.astype(np.float32) for each in (batches.features, batches.values, old_margins))
        loss = float(self._train(*whole, *real))
        return Network(network.encoding, tuple(each.numpy() for each in self._actor.arrays)), loss

    def _steps(self, rows: Any, actions: Any, features: Any, advantages: Any, old: Any) -> Any:
        def step(index: tf.Tensor, total: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            advantage = advantages[index][None]
            zeros, middle = tf.zeros_like(advantage), tf.fill(tf.shape(advantage), StepType.MID)
            info = {
                "dist_params": {"logits": _logits(old[index][None])},
                "value_prediction": zeros,
                "return": advantage,
                "advantage": advantage,
            }
            seen, taken = tf.gather(features, rows[index])[None], actions[index][None]
            batch = Trajectory(middle, seen, taken, info, middle, zeros, zeros)
            return index + 1, total + self._agent.train(batch).loss

        count = tf.shape(actions)[0]
        _, total = tf.while_loop(lambda at, _: at < count, step, (0, 0.0), parallel_iterations=1)
        return total / tf.cast(count, tf.float32)
