"""Makes one small network that leaves the heuristic only where several others agree to.

Each of those learns from the labels of another random part of the packages. What one project alone
teaches is then outvoted.
"""

from collections.abc import Sequence

import numpy as np

from compiler_opt.learn import cloning, update
from compiler_opt.policy.network import Network
from compiler_opt.settings import CloningSettings, Settings

_VOTERS, _SHARE_OF_PACKAGES, _VOTES_NEEDED = 7, 0.7, 4
_ROUNDS_PER_VOTER = 2
_STEPS_TO_CLONE = 10_000


def agreed(votes: np.ndarray, heuristic: np.ndarray, needed: int) -> np.ndarray:
    """The heuristic's answers, but the other one where `needed` rows of `votes` give it."""
    return heuristic ^ ((votes != heuristic).sum(axis=0) >= needed)


def network(
    names: Sequence[str],
    anchor: Network,
    packages: Sequence[update.Findings],
    rng: np.random.Generator,
) -> Network:
    """`anchor` is the heuristic's clone."""
    sites = np.concatenate([part for p in packages for part in (p.sites, p.known.features)])
    votes = []
    for _ in range(_VOTERS):
        chosen = rng.permutation(len(packages))[: round(_SHARE_OF_PACKAGES * len(packages))]
        voter, updater = anchor, update.Updater(names, Settings(), rng)
        for _ in range(_ROUNDS_PER_VOTER):
            voter, _ = updater.update(voter, anchor, [packages[each] for each in chosen])
        votes.append(voter.margins(names, sites) > 0)
    answers = agreed(np.array(votes), anchor.margins(names, sites) > 0, _VOTES_NEEDED)
    settings = Settings(cloning=CloningSettings(steps=_STEPS_TO_CLONE))
    return cloning.clone(names, sites, answers, settings, rng)
