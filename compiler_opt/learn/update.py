"""One round of learning: PPO on the new labels, then cloning of the best decisions known."""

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
    # Those of them that are new in this round.
    fresh: Labels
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
        fresh = Labels.join([each.fresh.scaled(each.emphasis) for each in programs])
        training, losses = self._settings.training, {}
        if self._settings.ppo.steps and len(fresh):
            network, losses["ppo"] = self._run_ppo(network, fresh)
        if training.cloning_steps_per_label and any(len(each.known) for each in programs):
            parts = (
                examples(each, anchor, self._names, training.anchor_weight) for each in programs
            )
            steps = int(np.clip(training.cloning_steps_per_label * len(fresh), *_STEPS))
            network, losses["cloning"] = self._clone(network, Labels.join(list(parts)), steps)
        return network, losses

    def _run_ppo(self, network: Network, fresh: Labels) -> tuple[Network, float]:
        from compiler_opt.learn.ppo import Ppo

        settings = self._settings.ppo
        self._ppo = self._ppo or Ppo(network, settings)
        shape = (settings.steps, settings.batch_size * settings.sequence_length)
        # Each label is a pair of builds: its answer has the advantage +w, the other answer -w.
        rows, is_better = self._rng.integers(len(fresh), size=shape), self._rng.random(shape) < 0.5
        advantages = np.where(is_better, fresh.weight[rows], -fresh.weight[rows])
        features = fresh.features[:, columns(network.inputs, self._names)]
        actions = fresh.inline[rows] == is_better
        return self._ppo.fit(network, Batches(features, rows, actions, advantages))

    def _clone(self, network: Network, labels: Labels, steps: int) -> tuple[Network, float]:
        # Drawing by the root of the weight shows light examples more often, and less loudly.
        roots = np.sqrt(labels.weight)
        rows = self._rng.choice(len(roots), (steps, _BATCH_SIZE), p=roots / roots.sum())
        features = labels.features[:, columns(network.inputs, self._names)]
        batches = Batches(features, rows, labels.inline[rows], roots[rows] / roots[rows].mean())
        return self._cloner.fit(network, batches, self._settings.training.cloning_learning_rate)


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
