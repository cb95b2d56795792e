"""Writes a network as a policy directory, and checks it, because clang checks almost nothing."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from tflite_runtime.interpreter import Interpreter

from compiler_opt.clang.channel import DECISION
from compiler_opt.errors import UserError, as_os_error
from compiler_opt.export import saved_model
from compiler_opt.export.tf_import import quietly, tf
from compiler_opt.learn import agents
from compiler_opt.policy import answers, directory, scope
from compiler_opt.policy.network import Network
from compiler_opt.policy.scope import Scope
from compiler_opt.policy.tflite import TflitePolicy
from compiler_opt.process import atomic

# What a time budget must leave for one export.
SECONDS = 2.0

_CHECKED_SITES = 500
# Closer to zero than this, float32 rounding may decide.
_TIE = 1e-3


def export(
    network: Network,
    folder: Path,
    names: Sequence[str],
    sites: np.ndarray,
    made_for: Scope | None = None,
) -> None:
    """Replaces `folder` in one step. `sites` are real features, in the order of `names`.

    A trainer that compiled them says for what, and the launcher gets their answers. `names` must
    then be in clang's order.
    """
    with atomic.new_directory(folder, keep_others=True) as partial:
        try:
            with quietly():
                _save_model(network, partial)
                converter = tf.lite.TFLiteConverter.from_saved_model(str(partial), ["action"])
                model = converter.convert()
        except tf.errors.OpError as error:
            raise as_os_error(error.message) from None
        [output] = Interpreter(model_content=model).get_output_details()
        directory.write_model(partial, TflitePolicy(model, output["name"]))
        directory.write_network(partial, network)
        if problems := saved_model.contract_violations(partial, names):
            raise UserError(f"the exported model does not fit release mode: {'; '.join(problems)}")
        check(directory.load(partial), network, names, sites)
        if made_for:
            (partial / scope.FILE_NAME).write_text(made_for.to_json())
            answers.write(partial, names, sites)


def check(policy: TflitePolicy, network: Network, names: Sequence[str], sites: np.ndarray) -> None:
    sample = sites[:: len(sites) // _CHECKED_SITES + 1].astype(np.int64)
    advise = policy.advisor(list(names))
    given = np.array([advise(site.tobytes()) for site in sample], bool)
    margins = network.margins(names, sample)
    if wrong := np.count_nonzero((given != (margins > 0)) & ~(np.abs(margins) < _TIE)):
        raise UserError(
            f"the exported model differs from the network at {wrong} of {len(sample)} call sites, "
            "so it was not saved. Check that tensorflow and tflite-runtime are the pinned versions."
        )
    if not np.isfinite(margins).all():
        raise UserError("the network's weights overflowed. Lower the learning rate.")


def _save_model(network: Network, folder: Path) -> None:
    """The signature is the one that release mode compiles ahead of time."""
    module = tf.Module()
    module.model_variables = [tf.Variable(array) for array in network.weights]

    def action(**features: tf.Tensor) -> dict[str, tf.Tensor]:
        row = tf.cast(tf.concat([features[name] for name in network.inputs], 0), tf.float32)
        margin = agents.margins(network, module.model_variables, tf.reshape(row, (1, -1)))
        return {DECISION: tf.cast(tf.reshape(margin, (1,)) > 0, tf.int64)}

    specs = {name: tf.TensorSpec((1,), tf.int64, name) for name in network.inputs}
    module.action = tf.function(action, autograph=False)
    signatures = {"action": module.action.get_concrete_function(**specs)}
    tf.saved_model.save(module, str(folder), signatures)
