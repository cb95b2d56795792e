"""Runs any `model.tflite` that clang could load, ours or ml-compiler-opt's."""

import dataclasses
import functools
import json
import struct
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from compiler_opt.clang.channel import DECISION, Advisor
from compiler_opt.errors import UserError
from compiler_opt.policy import directory
from compiler_opt.policy.model import columns

# Fields of the Model table in TFLite's schema.
_OPERATOR_CODES, _BUFFERS = 1, 4
_REMEMBERED_SITES = 50_000
_INPUT_PREFIX = "action_"
# tf-agents adds these inputs, and clang leaves them at zero.
ZERO_INPUTS = ("discount", "reward", "step_type")


def _feature(tensor: dict[str, Any]) -> str:
    return tensor["name"].removeprefix(_INPUT_PREFIX).removesuffix(":0")


def _is_whole(model: bytes) -> bool:
    """TFLite does not check, and crashes on a file that is cut short.

    A flatbuffer is written back to front, so it ends with what the converter made first: an
    operator code or a buffer. Each is a table that starts with the distance to its field list.
    """

    def read(form: str, position: int) -> int:
        return struct.unpack_from(form, model, position)[0]

    def follow(position: int) -> int:
        return position + read("<I", position)

    def field_list(table: int) -> int:
        return table - read("<i", table)

    try:
        root = follow(0)
        for field in (_OPERATOR_CODES, _BUFFERS):
            vector = follow(root + read("<H", field_list(root) + 4 + 2 * field))
            for index in range(read("<I", vector)):
                table = follow(vector + 4 + 4 * index)
                if table + read("<H", field_list(table) + 2) > len(model):
                    return False
    except struct.error:
        return False
    return model[4:8] == b"TFL3"


def _interpreter(model: bytes) -> Any:
    from tflite_runtime.interpreter import Interpreter, OpResolverType  # Only [train] has it.

    # Without XNNPACK, as in clang: other kernels could round a close decision the other way.
    resolver = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    interpreter = Interpreter(model_content=model, experimental_op_resolver_type=resolver)
    interpreter.allocate_tensors()
    return interpreter


@dataclasses.dataclass(frozen=True)
class TfliteModel:
    content: bytes = dataclasses.field(repr=False)
    # The decision's tensor, as `name:port`.
    output: str

    @functools.cached_property
    def inputs(self) -> Sequence[str]:
        features = map(_feature, _interpreter(self.content).get_input_details())
        return tuple(name for name in features if name not in ZERO_INPUTS)

    def _contract_violations(self) -> list[str]:
        """What clang would crash on or, worse, silently misread."""
        interpreter = _interpreter(self.content)
        problems = []
        for position, tensor in enumerate(interpreter.get_input_details()):
            name = tensor["name"]
            if name != f"{_INPUT_PREFIX}{_feature(tensor)}:0":
                problems.append(f"input {name} is not named {_INPUT_PREFIX}<feature>:0")
            elif _feature(tensor) not in ZERO_INPUTS and not _is_one_int64(tensor):
                problems.append(f"input {name} is not a single int64")
            if tensor["index"] != position:
                problems.append(f"input {position} ({name}) is tensor {tensor['index']}")
        outputs = {tensor["name"]: tensor for tensor in interpreter.get_output_details()}
        if self.output not in outputs:
            problems.append(f"it has no output {self.output}, only {', '.join(outputs)}")
        elif not _is_one_int64(outputs[self.output]):
            problems.append(f"output {self.output} is not a single int64")
        return problems

    def advisor(self, names: list[str]) -> Advisor:
        return _advisor(self, tuple(names))

    def write(self, folder: Path) -> None:
        """Writes the two files that a development-mode clang loads."""
        name, _, port = self.output.rpartition(":")
        tensor = {"name": name, "port": int(port), "type": "int64_t", "shape": [1]}
        spec = [{"logging_name": DECISION, "tensor_spec": tensor}]
        (folder / directory.OUTPUT_SPEC).write_text(json.dumps(spec) + "\n")
        (folder / directory.TFLITE).write_bytes(self.content)


def parse(content: bytes, spec: bytes, path: str, spec_path: str, remedy: str) -> TfliteModel:
    """Refuses a model that clang would crash on or misread."""
    if not _is_whole(content):
        raise UserError(f"{path} is cut short, or is not a TFLite model. {remedy}")
    model = TfliteModel(content, _decision_output(spec, spec_path))
    try:
        problems = model._contract_violations()
    except (ValueError, RuntimeError) as error:
        raise UserError(f"TFLite cannot load {path}: {error}\n  {remedy}") from None
    if problems:
        raise UserError(f"{path} does not fit clang: {'; '.join(problems)}")
    return model


def _decision_output(spec: bytes, path: str) -> str:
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


# A worker meets the same sites build after build, and a look-up is twenty times faster than TFLite.
@functools.lru_cache(maxsize=2)
def _advisor(model: TfliteModel, names: tuple[str, ...]) -> Advisor:
    interpreter = _interpreter(model.content)
    wanted = columns(model.inputs, names)
    feeds = []
    for tensor in interpreter.get_input_details():
        if _feature(tensor) in model.inputs:
            feeds.append(interpreter.tensor(tensor["index"]))
        else:
            interpreter.set_tensor(tensor["index"], np.zeros(tensor["shape"], tensor["dtype"]))
    [decision] = (
        interpreter.tensor(tensor["index"])
        for tensor in interpreter.get_output_details()
        if tensor["name"] == model.output
    )
    selection = np.array(wanted, int)

    @functools.lru_cache(maxsize=_REMEMBERED_SITES)
    def decide(inputs: bytes) -> bool:
        for view, value in zip(feeds, memoryview(inputs).cast("q"), strict=True):
            view().fill(value)
        interpreter.invoke()
        return bool(decision().item())

    return lambda observation: decide(np.frombuffer(observation, np.int64)[selection].tobytes())


def _is_one_int64(tensor: dict[str, Any]) -> bool:
    return tensor["dtype"] == np.int64 and np.prod(tensor["shape"]) == 1
