"""Adds model.tflite and the SavedModel to a policy from shrink or tune, or to the bundled one.

A development-mode or release-mode clang loads those. The launcher does not need them.
"""

from collections.abc import Sequence

from absl import flags

from compiler_opt import extras, ownership
from compiler_opt.cli.command import Command
from compiler_opt.policy.directory import PolicyDirectory
from compiler_opt.policy.network import Network


def main(arguments: Sequence[str] | None = None) -> None:
    command = Command("compiler-opt export", __doc__)
    command.path("policy_path", "The policy directory, which receives the files.")
    command.path("output_dir", "Instead: a new folder, which receives the bundled policy.")
    command.run(_run, arguments)


def _run(options: flags.FlagValues) -> None:
    if bool(options.policy_path) == bool(options.output_dir):
        raise flags.Error("give --policy_path, or --output_dir for the bundled policy")
    extras.require("train", "compiler-opt export")
    policy = PolicyDirectory(options.policy_path or options.output_dir)
    if options.output_dir:
        bundled = PolicyDirectory.bundled()
        ownership.check_folder(
            options.output_dir, lambda _: policy.is_tuned and policy.text() == bundled.text()
        )
        policy.copy_from(bundled)
    for folder in [policy] if policy.link.is_empty else [policy, policy.link]:
        if isinstance(network := folder.model(), Network) and not folder.has_export_of(network):
            from compiler_opt.export.model import export

            folder.add_exports(network, export)
            print(f"Wrote model.tflite and the SavedModel in {folder}")
        else:
            print(f"{folder} has its model.tflite already")
    if policy.exceptions().languages:
        print("That is the inlining model alone. Use it only for C++: it can make C larger.")
    elif policy.is_tuned:
        print("That is the model alone. The exceptions apply only through compiler-opt-cc.")
