"""The TensorFlow half of build_clang.sh.

    model.py development CLANG WORK      writes a small TFLite policy to WORK/model
    model.py release CLANG WORK POLICY   checks POLICY and writes WORK/InlinerSizeModel.{h,o}

Both also write WORK/expected.o: probe.cpp as the stock CLANG compiles it when TensorFlow answers
its interactive channel with the same model. The new clang must give the same bytes.
"""

import json
import sys
from pathlib import Path
from typing import NoReturn

from compiler_opt.clang import channel, toolchain
from compiler_opt.errors import UserError
from compiler_opt.export import saved_model
from compiler_opt.export.tf_import import tf
from compiler_opt.process.cancellation import CancellationManager, ProcessFailed


def _fail(*lines: str) -> NoReturn:
    raise UserError("\n  ".join(lines))


def _advisor(policy: Path, names: list[str]) -> channel.Advisor:
    """Answers with the SavedModel itself, which is what release mode compiles."""
    try:
        model = tf.saved_model.load(str(policy), tags=["serve"])
    except Exception as error:  # A damaged model raises anything from IndexError to OpError.
        _fail(f"{policy} does not load as a SavedModel", str(error))

    def advise(observation: bytes) -> bool:
        action = model.signatures[saved_model.SIGNATURE]
        values = dict(zip(names, memoryview(observation).cast("q"), strict=True))
        inputs = {
            name: tf.constant(values.get(name, 0), spec.dtype, [size or 1 for size in spec.shape])
            for name, spec in action.structured_input_signature[1].items()
        }
        return bool(action(**inputs)[channel.DECISION].numpy().any())

    return advise


def write_expected_object(
    manager: CancellationManager, clang: str, work: Path, policy: Path
) -> None:
    """Checks the policy against clang's features, and compiles the probe with its decisions."""
    features = toolchain.discover(manager, toolchain.ToolPaths(clang)).features
    if problems := saved_model.contract_violations(policy, features):
        advice = "Export it with the inputs and the output that docs/toolchains.md describes."
        _fail(f"{policy} does not fit clang's inliner", *problems, advice)
    command = [clang, "-Oz", "-c", Path(__file__).with_name("probe.cpp"), "-o", work / "expected.o"]
    with (
        channel.Channel(str(work), with_default=False) as line,
        manager.start([*command, *line.flags], pass_fds=line.clang_ends),
    ):
        line.serve(lambda names: _advisor(policy, names))


def compile_ahead_of_time(
    manager: CancellationManager, clang: str, work: Path, policy: Path
) -> None:
    """What LLVM's cmake has `saved_model_cli aot_compile_cpu` do, without a second start-up."""
    from tensorflow.python.tools import saved_model_aot_compile, saved_model_utils

    try:
        saved_model_aot_compile.aot_compile_cpu_meta_graph_def(
            checkpoint_path=str(policy / "variables" / "variables"),
            meta_graph_def=saved_model_utils.get_meta_graph_def(str(policy), "serve"),
            output_prefix=str(work / "InlinerSizeModel"),
            signature_def_key="action",
            cpp_class="llvm::InlinerSizeModel",
            target_triple=manager.run([clang, "-dumpmachine"]).decode().strip(),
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
        return {channel.DECISION: tf.argmax(scores, axis=1)}

    specs = {name: tf.TensorSpec([1], tf.int64, name) for name in names}
    signatures = {"action": action.get_concrete_function(**specs)}
    tf.saved_model.save(tf.Module(), str(policy), signatures)
    flatbuffer = tf.lite.TFLiteConverter.from_saved_model(str(policy)).convert()
    (policy / "model.tflite").write_bytes(flatbuffer)
    (output,) = tf.lite.Interpreter(model_content=flatbuffer).get_output_details()
    name, port = output["name"].split(":")
    spec = {"name": name, "port": int(port), "type": "int64_t", "shape": [1]}
    (policy / "output_spec.json").write_text(
        json.dumps([{"logging_name": channel.DECISION, "tensor_spec": spec}])
    )


def main(manager: CancellationManager) -> None:
    match sys.argv[1:]:
        case ["development", clang, work]:
            write_test_policy(Path(work, "model"))
            write_expected_object(manager, clang, Path(work), Path(work, "model"))
        case ["release", clang, work, policy]:
            write_expected_object(manager, clang, Path(work), Path(policy))
            compile_ahead_of_time(manager, clang, Path(work), Path(policy))
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    try:
        with CancellationManager() as children:
            main(children)
    except (UserError, ProcessFailed) as failure:
        sys.exit(f"error: {failure}")
