"""PPO on a network. The only module that knows tf-agents.

A call site is a bandit with two actions, and a label tells what each earns: the better answer saves
`w` bytes, the other nothing. So each batch can be collected on-policy without compiling. The
network draws its answers, and with `p` as its probability of the better one, their advantages are

    A(better) = w * (1 - p)        A(other) = -w * p

The clipped objective (Schulman et al., 2017) then gets `num_epochs` updates on that batch.
"""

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
# A clone is so sure of itself that it never draws the other answer, and so could not learn it.
# Before each round, its margins are scaled down until half of them are below this.
_MEDIAN_MARGIN = 2.0


def unsaturated(network: Network, features: np.ndarray) -> Network:
    """A network that decides alike. `features` are a sample of sites, as its inputs."""
    median = float(np.median(np.abs(network.margins(network.inputs, features))))
    factor = np.float32(_MEDIAN_MARGIN / max(median, _MEDIAN_MARGIN))
    *hidden, kernel, bias = network.weights
    return Network(network.encoding, (*hidden, kernel * factor, bias * factor))


def collect(margin: Any, is_inlining_better: Any, saving: Any, draws: Any) -> tuple[Any, Any]:
    """The network's answers and their advantages, given a uniform draw from 0 to 1 for each."""
    to_inline = tf.sigmoid(margin)
    inlines = draws < to_inline
    expected = tf.where(is_inlining_better, to_inline, 1 - to_inline)
    earned = tf.cast(tf.equal(inlines, is_inlining_better), tf.float32)
    return tf.cast(inlines, tf.int32), saving * (earned - expected)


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

    def margins(self, observation: tf.Tensor) -> tf.Tensor:
        margin = self._forward(tf.reshape(observation, (-1, observation.shape[-1])))
        return tf.reshape(margin, tf.shape(observation)[:-1])

    def call(self, observation: tf.Tensor, step_type: Any = None, network_state: Any = ()) -> Any:
        return tfp.distributions.Categorical(_logits(self.margins(observation))), network_state


class _NoCritic(agent_network.Network):
    """A site's value is known exactly, so there is none to learn."""

    def call(self, observation: tf.Tensor, step_type: Any = None, network_state: Any = ()) -> Any:
        return tf.zeros(tf.shape(observation)[:-1]), network_state


class Ppo:
    """For networks of the shape of `start`. Adam's moments last from one call to the next."""

    def __init__(self, start: Network, settings: PpoSettings, rng: np.random.Generator) -> None:
        spec = tf.TensorSpec((len(start.inputs),), tf.float32)
        self._rng = rng
        self._actor = _Actor(spec, start)
        self._first_rate = settings.learning_rate
        self._rate = tf.Variable(settings.learning_rate, dtype=tf.float32, trainable=False)
        self._agent = PPOAgent(
            time_step_spec(spec),
            BoundedTensorSpec((), tf.int32, 0, 1),
            # The legacy Adam is one fused operator per array.
            tf.keras.optimizers.legacy.Adam(self._rate, epsilon=settings.adam_epsilon),
            self._actor,
            _NoCritic(spec),
            **{name: value for name, value in vars(settings).items() if name not in _OWN_SETTINGS},
            value_pred_loss_coef=0.0,
            normalize_rewards=False,
            normalize_observations=False,
            compute_value_and_advantage_in_train=False,
            update_normalizers_in_train=False,
        )
        types = (tf.int32, tf.bool, tf.float32, tf.float32)
        signature = [tf.TensorSpec((None, None), dtype) for dtype in types]
        signature.append(tf.TensorSpec((None, len(start.inputs)), tf.float32))
        # All steps are one graph call, so that Python costs nothing per step.
        self._train = tf.function(self._steps, input_signature=signature, autograph=False)

    def fit(self, network: Network, batches: Batches) -> tuple[Network, float]:
        """Collects and learns from each batch in turn. Returns the new network, and the loss."""
        start = unsaturated(network, batches.features[batches.rows[:10].ravel()])
        for variable, array in zip(self._actor.arrays, start.weights, strict=True):
            variable.assign(array)
        draws = self._rng.random(batches.rows.shape)
        real = (each.astype(np.float32) for each in (batches.weights, draws, batches.features))
        loss = float(self._train(batches.rows.astype(np.int32), batches.answers, *real))
        return Network(network.encoding, tuple(each.numpy() for each in self._actor.arrays)), loss

    def _steps(self, rows: Any, better: Any, savings: Any, draws: Any, features: Any) -> Any:
        count = tf.shape(rows)[0]

        def step(index: tf.Tensor, total: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            # The rate falls to zero, so that the result is not the last batch's noise.
            self._rate.assign(self._first_rate * tf.cast(1 - index / count, tf.float32))
            seen = tf.gather(features, rows[index])[None]
            margin = self._actor.margins(seen)
            taken, advantage = collect(margin, *(each[index] for each in (better, savings, draws)))
            zeros, middle = tf.zeros_like(advantage), tf.fill(tf.shape(advantage), StepType.MID)
            info = {
                "dist_params": {"logits": _logits(margin)},
                "value_prediction": zeros,
                "return": advantage,
                "advantage": advantage,
            }
            batch = Trajectory(middle, seen, taken, info, middle, zeros, zeros)
            return index + 1, total + self._agent.train(batch).loss

        _, total = tf.while_loop(lambda at, _: at < count, step, (0, 0.0), parallel_iterations=1)
        return total / tf.cast(count, tf.float32)
