"""The two ways to put a policy in charge of clang's inliner, behind one interface."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from compiler_opt.clang import channel, training_log
from compiler_opt.clang.toolchain import Toolchain
from compiler_opt.policy import directory, sites
from compiler_opt.policy.protocol import Heuristic, Policy, columns
from compiler_opt.policy.tflite import TflitePolicy
from compiler_opt.process.cancellation import CancellationManager, Command, ProcessFailed


@dataclasses.dataclass(frozen=True)
class Request:
    command: Command
    folder: Path
    timeout: float
    max_decisions: float
    policy: Policy
    overrides: sites.Overrides
    want_features: bool
    want_defaults: bool


@dataclasses.dataclass
class DecisionLog:
    """Filled in as the compile goes, so that the answers outlast a crash."""

    answers: list[bool] = dataclasses.field(default_factory=list)
    # What the policy said before the overrides, if there were any.
    own_answers: list[bool] = dataclasses.field(default_factory=list)
    observations: Sequence[bytes] = ()
    features: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0))
    defaults: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0))


def _table(observations: Sequence[bytes], width: int) -> np.ndarray:
    return np.frombuffer(b"".join(observations), np.int64).reshape(-1, width)


def run(
    manager: CancellationManager, toolchain: Toolchain, request: Request, dialogue: DecisionLog
) -> None:
    """Uses development mode where clang has it. That runs model files only, so the channel,
    which every clang has, serves exploration and exceptions."""
    runs_itself = isinstance(request.policy, Heuristic | TflitePolicy) and not request.overrides
    backend = _development if toolchain.development and runs_itself else _channel
    if isinstance(request.policy, Heuristic):
        more = channel.mllvm(channel.late_stop(list(map(str, request.command))))
        request = dataclasses.replace(request, command=[*request.command, *more])
    backend(manager, toolchain, request, dialogue)


def _development(
    manager: CancellationManager, toolchain: Toolchain, request: Request, dialogue: DecisionLog
) -> None:
    log, model = request.folder / "log", None
    if isinstance(request.policy, TflitePolicy):
        columns(request.policy.inputs, toolchain.features)  # Clang would crash on a missing one.
        model = request.folder
        directory.write_model(model, request.policy)
    manager.run([*request.command, *training_log.flags(log, model)], request.timeout)
    names = [*toolchain.features, channel.DEFAULT]
    dialogue.observations, dialogue.answers = training_log.read(log, names)
    table = _table(dialogue.observations, len(names))
    dialogue.features, dialogue.defaults = table[:, :-1], table[:, -1]


def _channel(
    manager: CancellationManager, toolchain: Toolchain, request: Request, dialogue: DecisionLog
) -> None:
    clobbers = toolchain.default_overwrites_feature

    def converse(make_advisor: channel.AdvisorFactory, with_default: bool) -> np.ndarray:
        with manager.scratch_folder() as pipes, channel.Channel(str(pipes), with_default) as line:
            first = not dialogue.answers
            if first:
                dialogue.answers, dialogue.observations = line.answers, line.observations
            # A replay only reads features; the first compile's object and remarks stand.
            command = [str(a).replace(str(request.folder), str(pipes)) for a in request.command]
            with manager.start(
                [*(request.command if first else command), *line.flags],
                request.timeout,
                pass_fds=line.clang_ends,
            ):
                line.serve(make_advisor)
        return _table(line.observations, len(toolchain.features) + with_default)

    def make_advisor(names: list[str]) -> channel.Advisor:
        names = channel.true_names(names, clobbers)
        advise = request.policy.advisor(names)
        if not request.overrides and request.max_decisions == float("inf"):
            return advise
        override = sites.overridden(lambda _: dialogue.own_answers[-1], names, request.overrides)

        def advise_and_compare(observation: bytes) -> bool:
            if len(dialogue.own_answers) >= request.max_decisions:
                raise ProcessFailed(f"clang asked more than {request.max_decisions:,} questions")
            dialogue.own_answers.append(advise(observation))
            return override(observation)

        return advise_and_compare

    with_default = channel.DEFAULT in request.policy.inputs
    with_default |= request.want_defaults and not clobbers
    table = converse(make_advisor, with_default)
    dialogue.features, dialogue.defaults = table[:, : len(toolchain.features)], table[:, -1]
    if not clobbers or not dialogue.answers:
        return

    # An old clang gives either the heuristic's answer or all features. A replay gives the other.
    def replay() -> np.ndarray:
        answers = iter(dialogue.answers)
        return converse(lambda _: lambda _: next(answers, False), not with_default)

    if with_default and request.want_features:
        dialogue.features = replay()
    if request.want_defaults:
        slot = toolchain.features.index(channel.OVERWRITTEN_FEATURE)
        dialogue.defaults = (table if with_default else replay())[:, slot]
