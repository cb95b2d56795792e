"""Finds the parts of a command in which a policy decides."""

from compiler_opt.clang.driver_command import DriverCommand
from compiler_opt.errors import UserError
from compiler_opt.launcher import caches, messages
from compiler_opt.launcher.advice import Advice
from compiler_opt.launcher.compilation import Compilation
from compiler_opt.launcher.step import Step
from compiler_opt.link import bitcode_inputs
from compiler_opt.policy.directory import PolicyDirectory


def of(folder: str, words: list[str], command: DriverCommand) -> list[Step]:
    compiles = bool(command.code_sources)
    directory = PolicyDirectory(folder)
    was_measured = directory.was_made_for_lto
    has_bitcode = command.links and _has_bitcode(command)
    if not compiles and not was_measured and not has_bitcode:
        return []  # As in a build system's first checks, which should not need the policy.
    if compiles:
        caches.refuse_remote(command.wrappers)
    _refuse_second_policy(command)
    advice = Advice(directory)
    # A back end of distributed ThinLTO is a part of the link.
    back_end = any(word.startswith("-fthinlto-index=") for word in command.arguments)
    steps: list[Step] = [Compilation(advice, command)] if compiles and not back_end else []
    if not command.links and not back_end:
        return steps
    if not (inner := directory.in_link()):
        if not was_measured and not advice.scope.is_general and (back_end or has_bitcode):
            messages.warn_once(
                f"{folder} was never measured inside an LTO link, so it decides only before the "
                "link. Run shrink on this build to change that."
            )
        return steps
    in_link = Advice(inner, advice.scope)
    if back_end:
        return [Compilation(in_link, command, back_end=True)] if compiles else []
    from compiler_opt.launcher.linking import Linking

    return [*steps, Linking(folder, in_link, words, command, has_bitcode)]


def _has_bitcode(command: DriverCommand) -> bool:
    """As far as a link command shows it."""
    return bool(command.lto or bitcode_inputs.find(bitcode_inputs.joined(command.arguments), "."))


def _refuse_second_policy(command: DriverCommand) -> None:
    for word in (*command.wrappers, *command.arguments):
        if (word.endswith("compiler-opt-cc") and word in command.wrappers) or (
            command.code_sources and word.startswith(("-", "@")) and "-enable-ml-inliner=" in word
        ):
            raise UserError(
                f"the command already has {word}, and inlining can follow only one policy.\n"
                "  Remove that, or this launcher, from the build."
            )
