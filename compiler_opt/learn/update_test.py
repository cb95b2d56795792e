import dataclasses

import numpy as np
import pytest

from compiler_opt.learn import cloning, update
from compiler_opt.learn.labels import Labels
from compiler_opt.learn.update import Findings, Updater
from compiler_opt.policy.network import Network
from compiler_opt.settings import NetworkSettings, PpoSettings, TrainingSettings
from compiler_opt.testing.builds import QUICK

NAMES = ("cost_estimate", "nr_ctant_params")
# Every pair of a cost from -20 to 75 and a number of constant arguments.
SITES = np.array([(cost, count) for cost in range(-20, 80, 5) for count in range(3)], np.int32)
HEURISTIC = Network.threshold(5)
SMALL = dataclasses.replace(QUICK, network=NetworkSettings(layers=(32,), dropout=None))


def labels(*rows):
    """Each row is a cost, a count, the better answer and its weight."""
    table = np.array(rows).reshape(-1, 4)
    features = table[:, :2].astype(np.int32)
    return Labels(features, table[:, 2] > 0, table[:, 3].astype(float), np.arange(len(table)))


@pytest.fixture(scope="module")
def clone():
    return cloning.clone(NAMES, SITES, SITES[:, 0] < 5, SMALL, np.random.default_rng(0))


def inlined(network):
    return {tuple(site) for site in SITES[network.margins(NAMES, SITES) > 0].tolist()}


def updated(network, *programs, settings=SMALL):
    return Updater(NAMES, settings, np.random.default_rng(0)).update(network, HEURISTIC, programs)


def test_examples_are_the_labels_and_a_guess_at_each_other_site():
    known = labels((40, 2, True, 100), (60, 0, False, 10))
    sites = np.array([(40, 2), (60, 0), (-20, 0)], np.int32)
    found = update.examples(
        Findings(known, len(known), sites, 3, emphasis=2), HEURISTIC, NAMES, 0.1
    )
    assert found.features[:, 0].tolist() == [40, 60, 60, -20]
    assert found.inline.tolist() == [True, False, False, True]
    # A label that confirms the heuristic counts 1.5 times. A guess stakes half its cost, 3 times.
    assert found.weight.tolist() == pytest.approx([200, 30, 2 * 0.1 * 30 * 3, 2 * 0.1 * 10 * 3])


def test_a_small_program_counts_for_more_and_a_harmed_one_for_most():
    assert update.emphasis(100, gain=0.1) == 0.1 == 10 * update.emphasis(10_000, gain=0)
    assert update.emphasis(100, gain=-0.005) == pytest.approx(0.3)
    assert update.emphasis(100, gain=-0.5) == 0.5


def test_it_learns_a_label_and_keeps_the_anchors_answers_elsewhere(clone):
    known = labels(*[(cost, 2, True, 100) for cost in range(5, 45, 5)])
    training = TrainingSettings(anchor_weight=5, cloning_steps_per_label=200)
    settings = dataclasses.replace(SMALL, training=training)
    network, losses = updated(clone, Findings(known, len(known), SITES), settings=settings)
    assert inlined(clone) == inlined(HEURISTIC) and list(losses) == ["cloning"]
    assert inlined(network) - inlined(clone) == {(cost, 2) for cost in range(5, 45, 5)}
    assert inlined(network) >= inlined(clone)


def test_where_programs_disagree_the_one_with_more_at_stake_wins(clone):
    wants, refuses = labels((5, 2, True, 100)), labels((5, 2, False, 100))
    for emphasis, expected in ((10, True), (0.1, False)):
        programs = (
            Findings(wants, len(wants), SITES, 1, emphasis),
            Findings(refuses, len(refuses), SITES),
        )
        assert ((5, 2) in inlined(updated(clone, *programs)[0])) == expected


def test_without_labels_the_network_stays(clone):
    assert updated(clone, Findings(labels(), 0, SITES)) == (clone, {})


def test_ppo_alone_turns_a_clone_that_is_sure_of_itself(clone):
    *hidden, kernel, bias = clone.weights
    sure = Network(clone.encoding, (*hidden, 10 * kernel, 10 * bias))
    known = labels(*[(cost, 2, True, 100) for cost in range(5, 45, 5)])
    assert np.median(sure.margins(NAMES, known.features)) < -20
    training = TrainingSettings(anchor_weight=5, cloning_steps_per_label=0)
    settings = dataclasses.replace(SMALL, ppo=PpoSettings(), training=training)
    network, losses = updated(sure, Findings(known, len(known), SITES), settings=settings)
    assert list(losses) == ["ppo"]
    assert inlined(network) > inlined(sure) | {(cost, 2) for cost in range(5, 30, 5)}
    assert max(cost for cost, _ in inlined(network)) < 45
