"""Which features move a policy's answers."""

import dataclasses
import json
from collections.abc import Callable, Sequence

import numpy as np

from compiler_opt.policy.model import Model, columns
from compiler_opt.policy.network import Network
from compiler_opt.report.shapley import Predictor, shapley_values

_ORDER_PAIRS = 8


@dataclasses.dataclass(frozen=True)
class Importance:
    # What the policy's output is: "probability" or "decision".
    explained: str
    names: tuple[str, ...]
    # The output when all features are zero.
    expected: float
    # A row per example.
    data: np.ndarray
    values: np.ndarray
    outputs: np.ndarray

    def ranking(self) -> list[tuple[str, float]]:
        """The features that matter at all, by their mean absolute Shapley value."""
        means = np.abs(self.values).mean(axis=0)
        return [(self.names[i], means[i]) for i in np.argsort(-means, kind="stable") if means[i]]

    def to_json(self) -> str:
        fields = {
            "expected_values": self.expected,
            "shap_values": self.values.tolist(),
            "data": self.data.tolist(),
            "feature_names": self.names,
            "explained": self.explained,
            "outputs": self.outputs.tolist(),
        }
        return json.dumps(fields) + "\n"


def explain(
    policy: Model,
    names: Sequence[str],
    examples: np.ndarray,
    rng: np.random.Generator,
    advance: Callable[[int, int], None],
) -> Importance:
    """Explains a network's probability of inlining, or any other policy's decision."""
    read = columns(policy.inputs, names)
    explained, model = _model(policy)
    values = np.zeros(examples.shape)
    for number, example in enumerate(examples):
        values[number, read] = shapley_values(model, example[read], _ORDER_PAIRS, rng)
        advance(number + 1, len(examples))
    expected = float(model(np.zeros((1, len(read)), np.int64))[0])
    return Importance(explained, tuple(names), expected, examples, values, model(examples[:, read]))


def _model(policy: Model) -> tuple[str, Predictor]:
    inputs = list(policy.inputs)
    if isinstance(policy, Network):
        # The logistic function, in a form that cannot overflow.
        return "probability", lambda rows: (1 + np.tanh(policy.margins(inputs, rows) / 2)) / 2
    advise = policy.advisor(inputs)

    def decide(rows: np.ndarray) -> np.ndarray:
        observations = [row.tobytes() for row in rows.astype(np.int64)]
        answers = {observation: advise(observation) for observation in set(observations)}
        return np.array([answers[observation] for observation in observations], float)

    return "decision", decide
