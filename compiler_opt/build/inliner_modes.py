"""The two ways to put a policy in charge of clang's inliner, behind one interface."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from compiler_opt.clang import channel, passes, training_log
from compiler_opt.clang.toolchain import Toolchain
from compiler_opt.policy.choices import Choices
from compiler_opt.policy.model import Heuristic, columns
from compiler_opt.policy.policy import Rule
from compiler_opt.policy.tflite import TfliteModel
from compiler_opt.process.cancellation import CancellationManager, Command, ProcessFailed

_MESSAGE_BYTES = 20_000


@dataclasses.dataclass(frozen=True)
class Request:
    command: Command
    folder: Path
    timeout: float
    max_decisions: float
    rule: Rule
    want_features: bool
    want_defaults: bool
    choices: Choices
    want_listing: bool


@dataclasses.dataclass
class DecisionLog:
    """Filled in as the compile goes, so that the answers outlast a crash."""

    answers: list[bool] = dataclasses.field(default_factory=list)
    # What the model said before the exceptions. Development mode has none, and leaves it empty.
    by_model: list[bool] = dataclasses.field(default_factory=list)
    observations: Sequence[bytes] = ()
    features: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0))
    defaults: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0))
    listing: passes.Listing = dataclasses.field(default_factory=dict)


def _table(observations: Sequence[bytes], width: int) -> np.ndarray:
    return np.frombuffer(b"".join(observations), np.int64).reshape(-1, width)


def run(
    manager: CancellationManager, toolchain: Toolchain, request: Request, log: DecisionLog
) -> None:
    """Uses development mode where clang has it, and can do the job.

    It runs only the heuristic and TFLite models. The channel, which every clang has, serves our
    own networks and the exceptions.
    """
    model = request.rule.model
    has_exceptions = request.rule.sites or request.choices
    runs_itself = not has_exceptions and isinstance(model, Heuristic | TfliteModel)
    mode = _development if toolchain.development and runs_itself else _channel
    # A general policy learns only during the compile whether the heuristic is to answer.
    if isinstance(model, Heuristic) and not (request.rule.scope and request.rule.scope.is_general):
        more = channel.mllvm(channel.late_stop(list(map(str, request.command))))
        request = dataclasses.replace(request, command=[*request.command, *more])
    mode(manager, toolchain, request, log)


def _development(
    manager: CancellationManager, toolchain: Toolchain, request: Request, log: DecisionLog
) -> None:
    log_file, model, model_folder = request.folder / "log", request.rule.model, None
    if isinstance(model, TfliteModel):
        columns(model.inputs, toolchain.features)  # Clang would crash on a missing one.
        model.write(model_folder := request.folder)
    manager.run([*request.command, *training_log.flags(log_file, model_folder)], request.timeout)
    names = [*toolchain.features, channel.DEFAULT]
    log.observations, log.answers = training_log.read(log_file, names)
    table = _table(log.observations, len(names))
    log.features, log.defaults = table[:, :-1], table[:, -1]


@contextlib.contextmanager
def _reading_listing(folder: Path, log: DecisionLog, is_wanted: bool) -> Iterator[dict[str, Any]]:
    """Gives the streams to start clang with. The listing would bury its messages."""
    if not is_wanted:
        yield {}
        return
    with (path := folder / "listing").open("wb") as stream:
        try:
            yield {"stderr": stream}
        except ProcessFailed as failure:
            said = passes.split_listing(path.read_bytes())[1][:_MESSAGE_BYTES]
            raise type(failure)(f"{failure}\n{said.decode(errors='replace')}".strip()) from None
    log.listing = passes.split_listing(path.read_bytes())[0]


def _channel(
    manager: CancellationManager, toolchain: Toolchain, request: Request, log: DecisionLog
) -> None:
    clobbers = toolchain.default_overwrites_feature

    def converse(make_advisor: channel.AdvisorFactory, with_default: bool) -> np.ndarray:
        with manager.scratch_folder() as pipes, channel.Channel(str(pipes), with_default) as line:
            first = not log.answers
            if first:
                log.answers, log.observations = line.answers, line.observations
            # A replay only reads features; the first compile's object and remarks stand.
            command = [str(a).replace(str(request.folder), str(pipes)) for a in request.command]
            flags = channel.mllvm(request.choices.llvm_options(line.base, request.want_listing))
            with (
                _reading_listing(pipes, log, request.want_listing) as streams,
                manager.start(
                    [*(request.command if first else command), *line.flags, *flags],
                    request.timeout,
                    pass_fds=line.clang_ends,
                    **streams,
                ),
            ):
                line.serve(make_advisor, request.choices.allocation_advisor)
        return _table(line.observations, len(toolchain.features) + with_default)

    def make_advisor(names: list[str]) -> channel.Advisor:
        names = channel.true_names(names, clobbers)
        ask_model = request.rule.model.advisor(names)
        decide = request.rule.advisor(names, lambda _: log.by_model[-1])

        def advise(observation: bytes) -> bool:
            if len(log.by_model) >= request.max_decisions:
                raise ProcessFailed(f"clang asked more than {request.max_decisions:,} questions")
            log.by_model.append(ask_model(observation))
            return decide(observation)

        return advise

    with_default = channel.DEFAULT in request.rule.model.inputs
    with_default |= request.want_defaults and not clobbers
    table = converse(make_advisor, with_default)
    log.features, log.defaults = table[:, : len(toolchain.features)], table[:, -1]
    if not clobbers or not log.answers:
        return

    # An old clang gives either the heuristic's answer or all features. A replay gives the other.
    def replay() -> np.ndarray:
        answers = iter(log.answers)
        return converse(lambda _: lambda _: next(answers, False), not with_default)

    if with_default and request.want_features:
        log.features = replay()
    if request.want_defaults:
        slot = toolchain.features.index(channel.OVERWRITTEN_FEATURE)
        log.defaults = (table if with_default else replay())[:, slot]
