import numpy as np

from buildbot.general_policy import agreement, options


def test_the_heuristic_stands_unless_enough_voters_leave_it():
    votes = np.array([[1, 1, 0, 0], [1, 0, 0, 1], [0, 0, 1, 1]], bool)
    heuristic = np.array([0, 0, 1, 1], bool)
    assert agreement.agreed(votes, heuristic, needed=2).tolist() == [True, False, False, True]
    assert agreement.agreed(votes, heuristic, needed=3).tolist() == heuristic.tolist()


def test_an_option_must_pay_on_average_and_harm_no_package():
    effects = {"pays": (1, 0), "harms one": (5, -0.5), "too little": (0.1, 0), "too": (0.2, 0.2)}

    def gains_with(chosen):
        return {n: sum(effects[option][n] for option in chosen) for n in range(2)}

    assert options.choose(effects, gains_with) == ["pays", "too"]
