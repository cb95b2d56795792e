import math

import numpy as np
import pytest

from compiler_opt.learn import ppo
from compiler_opt.policy.network import Network


def test_answers_are_drawn_by_the_margin_and_their_advantages_have_no_mean():
    # The network inlines with probability 1/4, and inlining saves 8 bytes.
    draws = np.array([0.1, 0.3, 0.6, 0.9], np.float32)
    margins = np.full(4, math.log(1 / 3), np.float32)
    answers, advantages = ppo.collect(margins, np.full(4, True), np.float32(8), draws)
    assert answers.numpy().tolist() == [1, 0, 0, 0]
    assert advantages.numpy() == pytest.approx([6, -2, -2, -2])
    _, advantages = ppo.collect(margins, np.full(4, False), np.float32(8), draws)
    assert advantages.numpy() == pytest.approx([-6, 2, 2, 2])


def test_a_sure_network_gets_smaller_margins_and_an_unsure_one_keeps_its_own():
    unsure, costs = Network.threshold(5), np.array([[0], [50], [60]])
    sure = Network(unsure.encoding, tuple(40 * each for each in unsure.weights))
    assert sure.margins(sure.inputs, costs).tolist() == [20, -20, -20]
    assert ppo.unsaturated(sure, costs).margins(sure.inputs, costs) == pytest.approx([2, -2, -2])
    assert ppo.unsaturated(unsure, costs) == unsure
