"""The TensorFlow half of build_clang.sh.

    model.py development CLANG WORK      writes a small TFLite policy to WORK/model
    model.py release CLANG WORK POLICY   checks POLICY and writes WORK/InlinerSizeModel.{h,o}

Both also write WORK/expected.o: probe.cpp as the stock CLANG compiles it when TensorFlow answers
its interactive channel with the same model. The new clang must give the same bytes.
"""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import BinaryIO, NoReturn

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ["CUDA_VISIBLE_DEVICES"] = ""

import numpy as np
import tensorflow as tf
from tensorflow.python.tools import saved_model_aot_compile, saved_model_utils

_Signature = tf.types.experimental.ConcreteFunction

_DECISION = "inlining_decision"
# tf-agents adds these to every signature. Clang does not write them, and policies ignore them.
_TIME_STEP_INPUTS = {"discount", "reward", "step_type"}
_TYPES = {"int64_t": tf.int64, "int32_t": tf.int32, "float": tf.float32}


def _fail(*lines: str) -> NoReturn:
    sys.exit("error: " + "\n  ".join(lines))


def _describe(spec: tf.TensorSpec) -> str:
    return f"{spec.dtype.name} {spec.shape if spec.shape.rank is None else spec.shape.as_list()}"


def _fits(spec: tf.TensorSpec, wanted: tf.TensorSpec) -> bool:
    return spec.dtype == wanted.dtype and spec.shape.num_elements() == wanted.shape.num_elements()


def _check(policy: Path, action: _Signature, features: dict[str, tf.TensorSpec]) -> None:
    """Refuses what release mode would accept and then get wrong without a word."""
    problems = []
    for name, spec in sorted(action.structured_input_signature[1].items()):
        if name in features:
            if not _fits(spec, features[name]):
                wanted = _describe(features[name])
                problems.append(f"input {name} is {_describe(spec)}, but clang writes {wanted}")
        elif name not in _TIME_STEP_INPUTS:
            problems.append(f"input {name} is not a feature that this clang supplies")
    outputs = action.structured_outputs
    if _DECISION not in outputs:
        problems.append(f"there is no output {_DECISION}, only {', '.join(sorted(outputs))}")
    elif not _fits(outputs[_DECISION], tf.TensorSpec([1], tf.int64)):
        found = _describe(outputs[_DECISION])
        problems.append(f"output {_DECISION} is {found}, but clang reads int64 [1]")
    if problems:
        _fail(
            f"{policy} does not fit clang's inliner",
            *problems,
            "Export it with the inputs and the output that docs/toolchains.md describes.",
        )


def _load(policy: Path) -> tf.Module:
    try:
        model = tf.saved_model.load(str(policy), tags=["serve"])
    except Exception as error:  # A damaged model raises anything from IndexError to OpError.
        _fail(f"{policy} does not load as a SavedModel with the tag serve", str(error))
    if "action" not in model.signatures:
        found = ", ".join(model.signatures) or "none"
        _fail(f"{policy} has no signature named action (it has: {found})", "Export it with one.")
    return model


def _answer(policy: Path, questions: BinaryIO, answers: BinaryIO) -> None:
    """Plays the policy's side of the channel until clang closes it."""
    header = questions.readline()
    if not header:
        _fail("the installed clang did not open its interactive channel", "Reinstall it.")
    features = {
        feature["name"]: tf.TensorSpec(feature["shape"], _TYPES[feature["type"]])
        for feature in json.loads(header)["features"]
    }
    model = _load(policy)
    action = model.signatures["action"]
    _check(policy, action, features)
    inputs = action.structured_input_signature[1]
    values = {
        name: np.zeros([size or 1 for size in spec.shape], spec.dtype.as_numpy_dtype)
        for name, spec in inputs.items()
    }
    for line in questions:
        if "observation" not in json.loads(line):
            continue
        for name, spec in features.items():
            data = questions.read(spec.shape.num_elements() * spec.dtype.size)
            if name in inputs:
                values[name].flat = np.frombuffer(data, spec.dtype.as_numpy_dtype)
        questions.readline()
        decision = action(**{name: tf.constant(value) for name, value in values.items()})
        answers.write(decision[_DECISION].numpy().tobytes())


def write_expected_object(clang: str, work: Path, policy: Path) -> None:
    """Checks the policy against clang's features, and compiles the probe with its decisions."""
    # Unlike named pipes, these cannot leave us waiting for a clang that has died.
    clang_reads, we_write = os.pipe()
    we_read, clang_writes = os.pipe()
    (work / "channel.in").symlink_to(f"/dev/fd/{clang_reads}")
    (work / "channel.out").symlink_to(f"/dev/fd/{clang_writes}")
    command = [clang, "-Oz", "-c", Path(__file__).with_name("probe.cpp"), "-o", work / "expected.o"]
    command += ["-mllvm", "-enable-ml-inliner=release"]
    command += ["-mllvm", f"-inliner-interactive-channel-base={work / 'channel'}"]
    with (
        os.fdopen(we_read, "rb") as questions,
        os.fdopen(we_write, "wb", buffering=0) as answers,
        subprocess.Popen(command, pass_fds=(clang_reads, clang_writes)) as process,
    ):
        os.close(clang_reads)
        os.close(clang_writes)
        try:
            _answer(policy, questions, answers)
        except BaseException:
            process.kill()
            raise
    if process.returncode:
        _fail(f"{clang} failed while following {policy}", "Its own message is above.")


def compile_ahead_of_time(clang: str, work: Path, policy: Path) -> None:
    """What LLVM's cmake has `saved_model_cli aot_compile_cpu` do, without a second start-up."""
    try:
        saved_model_aot_compile.aot_compile_cpu_meta_graph_def(
            checkpoint_path=str(policy / "variables" / "variables"),
            meta_graph_def=saved_model_utils.get_meta_graph_def(str(policy), "serve"),
            output_prefix=str(work / "InlinerSizeModel"),
            signature_def_key="action",
            cpp_class="llvm::InlinerSizeModel",
            target_triple=subprocess.check_output([clang, "-dumpmachine"], text=True).strip(),
            target_cpu="",
            multithreading=False,
        )
    except (RuntimeError, ValueError, tf.errors.OpError) as error:
        _fail(
            f"XLA cannot compile {policy}",
            str(error),
            "Keep the model to fixed shapes, and to dense and elementwise operators.",
        )


def write_test_policy(policy: Path) -> None:
    """Inlines callees that are small and have few users, so both inputs must arrive."""
    names = ["callee_basic_block_count", "callee_users"]

    @tf.function
    def action(**features: tf.Tensor) -> dict[str, tf.Tensor]:
        row = tf.cast(tf.stack([features[name] for name in names], axis=1), tf.float32)
        scores = row @ tf.constant([[1.0, 0.0], [2.0, 0.0]]) + tf.constant([0.0, 7.5])
        return {_DECISION: tf.argmax(scores, axis=1)}

    specs = {name: tf.TensorSpec([1], tf.int64, name) for name in names}
    signatures = {"action": action.get_concrete_function(**specs)}
    tf.saved_model.save(tf.Module(), str(policy), signatures)
    flatbuffer = tf.lite.TFLiteConverter.from_saved_model(str(policy)).convert()
    (policy / "model.tflite").write_bytes(flatbuffer)
    (output,) = tf.lite.Interpreter(model_content=flatbuffer).get_output_details()
    name, port = output["name"].split(":")
    spec = {"name": name, "port": int(port), "type": "int64_t", "shape": [1]}
    (policy / "output_spec.json").write_text(
        json.dumps([{"logging_name": _DECISION, "tensor_spec": spec}])
    )


def main() -> None:
    tf.get_logger().setLevel("ERROR")
    match sys.argv[1:]:
        case ["development", clang, work]:
            write_test_policy(Path(work, "model"))
            write_expected_object(clang, Path(work), Path(work, "model"))
        case ["release", clang, work, policy]:
            write_expected_object(clang, Path(work), Path(policy))
            compile_ahead_of_time(clang, Path(work), Path(policy))
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    main()
