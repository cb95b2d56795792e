"""Writes a network as a SavedModel and in TFLite, and checks both, since clang checks little."""

from pathlib import Path
from typing import Any

import numpy as np
from tflite_runtime.interpreter import Interpreter

from compiler_opt.clang.channel import DECISION
from compiler_opt.errors import UserError, as_os_error
from compiler_opt.export import saved_model
from compiler_opt.export.tf_import import quietly, tf
from compiler_opt.policy.directory import PolicyDirectory
from compiler_opt.policy.encoding import Encoding
from compiler_opt.policy.network import CLOSE_MARGIN, Network
from compiler_opt.policy.tflite import TfliteModel

_CHECKED_SITES = 500


def margins(encoding: Encoding, weights: Any, features: tf.Tensor) -> tf.Tensor:
    """`Network.margins` in TensorFlow, for a matrix of features. The result has one column.

    It keeps to dense and elementwise operators, which every way of embedding a model supports.
    """
    spread = np.eye(len(encoding.inputs), dtype=np.float32)[:, encoding.source]
    values = tf.matmul(features, spread) * encoding.scale + encoding.offset
    values = tf.minimum(tf.nn.relu(values), 1.0)
    for layer in range(0, len(weights), 2):
        values = tf.matmul(tf.nn.relu(values) if layer else values, weights[layer])
        values += weights[layer + 1]
    return values


def export(network: Network, folder: Path) -> None:
    """Adds the files to `folder`."""
    try:
        with quietly():
            _write_saved_model(network, folder)
            converter = tf.lite.TFLiteConverter.from_saved_model(
                str(folder), [saved_model.SIGNATURE]
            )
            content = converter.convert()
    except tf.errors.OpError as error:
        raise as_os_error(error.message) from None
    [output] = Interpreter(model_content=content).get_output_details()
    TfliteModel(content, output["name"]).write(folder)
    if problems := saved_model.contract_violations(folder, network.inputs):
        raise UserError(f"the exported model does not fit release mode: {'; '.join(problems)}")
    check(PolicyDirectory(folder).tflite(), network)


def check(exported: TfliteModel, network: Network) -> None:
    """Compares their answers at random sites, whose features lie where the network's ramps do."""
    names, sites = list(network.inputs), network.encoding.random_sites(_CHECKED_SITES)
    advise = exported.advisor(names)
    given = np.array([advise(site.tobytes()) for site in sites], bool)
    expected = network.margins(names, sites)
    if not np.isfinite(expected).all():
        raise UserError("the network's weights overflowed. Lower the learning rate.")
    if wrong := np.count_nonzero((given != (expected > 0)) & (np.abs(expected) >= CLOSE_MARGIN)):
        raise UserError(
            f"the exported model differs from the network at {wrong} of {len(sites)} call sites, "
            "so it was not saved. Check that tensorflow and tflite-runtime are the pinned versions."
        )


def _write_saved_model(network: Network, folder: Path) -> None:
    """The signature is the one that release mode compiles ahead of time."""
    module = tf.Module()
    module.model_variables = [tf.Variable(array) for array in network.weights]

    def action(**features: tf.Tensor) -> dict[str, tf.Tensor]:
        row = tf.cast(tf.concat([features[name] for name in network.inputs], 0), tf.float32)
        margin = margins(network.encoding, module.model_variables, tf.reshape(row, (1, -1)))
        return {DECISION: tf.cast(tf.reshape(margin, (1,)) > 0, tf.int64)}

    specs = {name: tf.TensorSpec((1,), tf.int64, name) for name in network.inputs}
    module.action = tf.function(action, autograph=False)
    signatures = {saved_model.SIGNATURE: module.action.get_concrete_function(**specs)}
    tf.saved_model.save(module, str(folder), signatures)
