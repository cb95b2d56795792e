"""What a trainer starts from, when there is no checkpoint."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from compiler_opt.build.progress import Progress
from compiler_opt.policy.directory import PolicyDirectory
from compiler_opt.policy.network import Network
from compiler_opt.settings import NetworkSettings, Settings


def network_or_answers(
    settings: Settings,
    names: Sequence[str],
    sites: np.ndarray,
    heuristic_answers: np.ndarray,
    progress: Progress,
) -> Network | np.ndarray:
    """The warm start's network if it fits the settings, else the answers at `sites` to clone."""
    if not settings.training.warmstart_policy_dir:
        return heuristic_answers
    model = PolicyDirectory(Path(settings.training.warmstart_policy_dir).expanduser()).model()
    advise = model.advisor(list(names))
    # A network of one feature is a bare threshold, which could learn nothing more.
    fits = isinstance(model, Network) and settings.network.layers in (None, model.layers)
    if isinstance(model, Network) and fits and len(model.inputs) > 1:
        if _shapes_a_network(settings.network):
            progress.say("The warm start keeps its own features and vocabulary.")
        return model
    return np.array([advise(site.tobytes()) for site in sites.astype(np.int64)])


def announce_resuming(
    unit: str, done: int, limit: int | None, settings: Settings, progress: Progress
) -> None:
    progress.say(f"Resuming after {unit} {done}.")
    if limit is not None and done >= limit:
        progress.say(f"The {unit}s are set to {limit} in all, so none is left to take.")
    if is_chosen_by(settings):
        progress.say("The checkpoint's network goes on, in place of a new start.")


def is_chosen_by(settings: Settings) -> bool:
    """Whether the user says anything about the first network."""
    return bool(settings.training.warmstart_policy_dir) or _shapes_a_network(settings.network)


def _shapes_a_network(chosen: NetworkSettings) -> bool:
    """Whether there are settings that only a new network could follow."""
    return chosen != NetworkSettings(dropout=chosen.dropout)
