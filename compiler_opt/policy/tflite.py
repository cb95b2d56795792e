"""Runs any `model.tflite` that clang could load, ours or ml-compiler-opt's."""

import dataclasses
import functools
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np
from tflite_runtime.interpreter import Interpreter, OpResolverType

from compiler_opt.clang.channel import Advisor
from compiler_opt.policy.protocol import columns

# Fields of the Model table in TFLite's schema.
_OPERATOR_CODES, _BUFFERS = 1, 4
_REMEMBERED_SITES = 50_000
_INPUT_PREFIX = "action_"
# tf-agents adds these inputs, and clang leaves them at zero.
ZERO_INPUTS = ("discount", "reward", "step_type")


def _feature(tensor: dict[str, Any]) -> str:
    return tensor["name"].removeprefix(_INPUT_PREFIX).removesuffix(":0")


def is_whole(model: bytes) -> bool:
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


def _interpreter(model: bytes) -> Interpreter:
    # Without XNNPACK, as in clang: other kernels could round a close decision the other way.
    resolver = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    interpreter = Interpreter(model_content=model, experimental_op_resolver_type=resolver)
    interpreter.allocate_tensors()
    return interpreter


@dataclasses.dataclass(frozen=True)
class TflitePolicy:
    model: bytes = dataclasses.field(repr=False)
    # The decision's tensor, as `name:port`.
    output: str

    @functools.cached_property
    def inputs(self) -> Sequence[str]:
        features = map(_feature, _interpreter(self.model).get_input_details())
        return tuple(name for name in features if name not in ZERO_INPUTS)

    def contract_violations(self) -> list[str]:
        """What clang would crash on or, worse, silently misread."""
        interpreter = _interpreter(self.model)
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


# A worker meets the same sites build after build, and a look-up is twenty times faster than TFLite.
@functools.lru_cache(maxsize=2)
def _advisor(policy: TflitePolicy, names: tuple[str, ...]) -> Advisor:
    interpreter = _interpreter(policy.model)
    wanted = columns(policy.inputs, names)
    feeds = []
    for tensor in interpreter.get_input_details():
        if _feature(tensor) in policy.inputs:
            feeds.append(interpreter.tensor(tensor["index"]))
        else:
            interpreter.set_tensor(tensor["index"], np.zeros(tensor["shape"], tensor["dtype"]))
    [decision] = (
        interpreter.tensor(tensor["index"])
        for tensor in interpreter.get_output_details()
        if tensor["name"] == policy.output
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
