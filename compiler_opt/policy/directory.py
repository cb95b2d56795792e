"""The policy directory: `model.tflite`, `output_spec.json`, a SavedModel and our own weights."""

import json
from pathlib import Path

from compiler_opt.clang.channel import DECISION
from compiler_opt.errors import UserError
from compiler_opt.policy import archive, files
from compiler_opt.policy.files import MODEL, OUTPUT_SPEC
from compiler_opt.policy.network import Network
from compiler_opt.policy.tflite import TflitePolicy, is_whole

NETWORK = "network.npz"

_NETWORK_VERSION = 1
_REMEDY = "Copy the policy again, or train it again."


def load(folder: Path) -> TflitePolicy:
    """The policy as clang would run it. Refuses one that clang would misread."""
    model, spec = (files.read_required(str(folder), name) for name in (MODEL, OUTPUT_SPEC))
    if not is_whole(model):
        raise UserError(f"{folder / MODEL} is cut short, or is not a TFLite model. {_REMEDY}")
    policy = TflitePolicy(model, _decision_output(spec, folder / OUTPUT_SPEC))
    try:
        problems = policy.contract_violations()
    except (ValueError, RuntimeError) as error:
        raise UserError(f"TFLite cannot load {folder / MODEL}: {error}\n  {_REMEDY}") from None
    if problems:
        raise UserError(f"{folder / MODEL} does not fit clang: {'; '.join(problems)}")
    return policy


def load_network(folder: Path) -> Network | None:
    """The weights, if one of our trainers wrote the policy."""
    if not (folder / NETWORK).is_file():
        return None
    return Network.from_arrays(archive.read(folder / NETWORK, _NETWORK_VERSION, _REMEDY))


def write_model(folder: Path, policy: TflitePolicy) -> None:
    name, _, port = policy.output.rpartition(":")
    tensor = {"name": name, "port": int(port), "type": "int64_t", "shape": [1]}
    spec = [{"logging_name": DECISION, "tensor_spec": tensor}]
    (folder / OUTPUT_SPEC).write_text(json.dumps(spec) + "\n")
    (folder / MODEL).write_bytes(policy.model)


def write_network(folder: Path, network: Network) -> None:
    archive.write(folder / NETWORK, _NETWORK_VERSION, network.to_arrays())


def _decision_output(spec: bytes, path: Path) -> str:
    try:
        first = json.loads(spec)[0]
        tensor = first["tensor_spec"]
        if (first["logging_name"], tensor["type"], tensor["shape"]) == (DECISION, "int64_t", [1]):
            return f"{tensor['name']}:{tensor['port']}"
    except ValueError as error:
        raise UserError(f"{path} is not valid JSON: {error}") from None
    except (LookupError, TypeError):
        pass
    raise UserError(
        f"{path} must be a list whose first entry has the logging_name {DECISION} "
        "and a tensor_spec with a name, a port, the type int64_t and the shape [1]"
    )
