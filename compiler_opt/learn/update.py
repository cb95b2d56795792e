"""One round of learning from the labels: by cloning the better answers, by PPO, or by both."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from compiler_opt.learn.cloning import Batches, Cloner
from compiler_opt.learn.labels import Labels
from compiler_opt.policy import sites
from compiler_opt.policy.model import columns
from compiler_opt.policy.network import Network
from compiler_opt.policy.sites import KeyLevel
from compiler_opt.settings import Settings

if TYPE_CHECKING:
    from compiler_opt.learn.ppo import Ppo

# A label that confirms the anchor counts this much more than one that leaves it. Unseen code has
# more to lose from a wrong change than to gain from a right one.
_CAUTION = 1.5
# The fewest and most cloning steps in a round.
_STEPS = (300, 2000)
_BATCH_SIZE = 256


class Findings(NamedTuple):
    """What is known of one program."""

    known: Labels
    # How many of them are new in this round.
    fresh: int
    # The features of a sample of its distinct call sites, and how many each one stands for.
    sites: np.ndarray
    stands_for: float = 1
    emphasis: float = 1


def emphasis(baseline_bytes: int, gain: float) -> float:
    """What a byte of one program's labels counts for.

    Large programs get fewer trials per byte, so the square root balances programs where the size
    itself would overshoot. A program that the policy harms counts up to five times more.
    """
    return baseline_bytes**-0.5 * (1 + min(4.0, max(0.0, -gain) * 400))


class Updater:
    def __init__(self, names: Sequence[str], settings: Settings, rng: np.random.Generator) -> None:
        self._names = names
        self._settings = settings
        self._rng = rng
        self._cloner = Cloner(settings, rng)
        self._ppo: Ppo | None = None

    def update(
        self, network: Network, anchor: Network, programs: Sequence[Findings]
    ) -> tuple[Network, dict[str, float]]:
        """The new network, and the losses. Sites without a label are held to `anchor`'s answers."""
        training, ppo = self._settings.training, self._settings.ppo
        losses: dict[str, float] = {}
        if not any(len(each.known) for each in programs):
            return network, losses
        parts = [examples(each, anchor, self._names, training.anchor_weight) for each in programs]
        labels = Labels.join(parts)
        if steps := self._settings.ppo_steps:
            from compiler_opt.learn.ppo import Ppo

            self._ppo = self._ppo or Ppo(network, ppo, self._rng)
            batches = self._batches(network, labels, steps, ppo.batch_size * ppo.sequence_length)
            network, losses["ppo"] = self._ppo.fit(network, batches)
        if training.cloning_steps_per_label:
            fresh = sum(each.fresh for each in programs)
            steps = int(np.clip(training.cloning_steps_per_label * fresh, *_STEPS))
            batches = self._batches(network, labels, steps, _BATCH_SIZE)
            rate = training.cloning_learning_rate
            network, losses["cloning"] = self._cloner.fit(network, batches, rate)
        return network, losses

    def _batches(self, network: Network, labels: Labels, steps: int, size: int) -> Batches:
        # Drawing by the root of the weight shows light examples more often, and less loudly.
        roots = np.sqrt(labels.weight)
        rows = self._rng.choice(len(roots), (steps, size), p=roots / roots.sum())
        features = labels.features[:, columns(network.inputs, self._names)]
        return Batches(features, rows, labels.inline[rows], roots[rows] / roots[rows].mean())


def examples(program: Findings, anchor: Network, names: Sequence[str], guess: float) -> Labels:
    """The program's labels, and a guess of weight `guess` that the anchor is right elsewhere.

    Trials go to promising sites, so their labels alone would make changes look safe. Each other
    site counts with what a wrong answer would cost by clang's estimate: two cost units a byte.
    """
    known, features = program.known, program.sites
    confirms = known.inline == (anchor.margins(names, known.features) > 0)
    answers = anchor.margins(names, features) > 0
    keys, refuted = (
        sites.keys(names, each)[:, KeyLevel.SITE] for each in (features, known.features[~confirms])
    )
    cost = features[:, names.index("cost_estimate")]
    stake = np.where(answers, np.clip(-cost, 5, 40), np.clip(cost, 5, 1000)) / 2
    guesses = Labels(features, answers, guess * stake * program.stands_for, keys)
    both = [known.scaled(np.where(confirms, _CAUTION, 1)), guesses[~np.isin(keys, refuted)]]
    return Labels.join(both).scaled(program.emphasis)
