"""What release mode needs of a SavedModel. Clang checks none of it, and gets it wrong silently."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError

from compiler_opt.clang.channel import DECISION
from compiler_opt.export.tf_import import tf
from compiler_opt.policy.tflite import ZERO_INPUTS

SIGNATURE = "action"


def contract_violations(folder: Path, features: Sequence[str]) -> list[str]:
    """`features` are those that clang supplies."""
    from tensorflow.core.protobuf import saved_model_pb2

    for name in ("saved_model.pb", "variables/variables.index"):
        if not (folder / name).is_file():
            return [f"it is not a SavedModel: there is no {name}"]
    try:
        model = saved_model_pb2.SavedModel.FromString((folder / "saved_model.pb").read_bytes())
    except DecodeError:
        return ["saved_model.pb is cut short or damaged"]
    graphs = [graph for graph in model.meta_graphs if list(graph.meta_info_def.tags) == ["serve"]]
    if not graphs or SIGNATURE not in graphs[0].signature_def:
        return [f"it has no signature {SIGNATURE} under the tag serve"]
    signature = graphs[0].signature_def[SIGNATURE]
    problems = []
    for name, tensor in sorted(signature.inputs.items()):
        if name in features and not _is_one_int64(tensor):
            problems.append(f"input {name} is not a single int64")
        elif name not in (*features, *ZERO_INPUTS):
            problems.append(f"input {name} is not a feature that this clang supplies")
    if DECISION not in signature.outputs:
        problems.append(f"it has no output {DECISION}, only {', '.join(sorted(signature.outputs))}")
    elif not _is_one_int64(signature.outputs[DECISION]):
        problems.append(f"output {DECISION} is not a single int64")
    return problems


def _is_one_int64(tensor: Any) -> bool:
    extents = [dimension.size for dimension in tensor.tensor_shape.dim]
    return tensor.dtype == tf.int64.as_datatype_enum and math.prod(extents) == 1
