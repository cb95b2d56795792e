"""Adds model.tflite and the SavedModel to a policy from shrink or tune.

A development-mode or release-mode clang loads those. The launcher does not need them.
"""

from collections.abc import Sequence

from absl import flags

from compiler_opt import extras
from compiler_opt.cli.command import Command
from compiler_opt.policy.directory import PolicyDirectory
from compiler_opt.policy.network import Network


def main(arguments: Sequence[str] | None = None) -> None:
    command = Command("compiler-opt export", __doc__)
    command.path("policy_path", "The policy directory, which receives the files.", required=True)
    command.run(_run, arguments)


def _run(options: flags.FlagValues) -> None:
    extras.require("train", "compiler-opt export")
    policy = PolicyDirectory(options.policy_path)
    for folder in [policy] if policy.link.is_empty else [policy, policy.link]:
        # A directory without a manifest is from a version that always exported, or another tool.
        needs_export = folder.has_manifest or not folder.has_tflite
        if isinstance(network := folder.model(), Network) and needs_export:
            from compiler_opt.export.model import export

            folder.add_exports(network, export)
            print(f"Wrote model.tflite and the SavedModel in {folder}")
        else:
            print(f"{folder} has its model.tflite already")
    if policy.is_tuned:
        print("That is the model alone. The exceptions apply only through compiler-opt-cc.")
