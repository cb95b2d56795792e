from buildbot.general_policy import options


def test_an_option_must_pay_on_average_and_harm_no_package():
    effects = {
        "pays": (1, 0),
        "takes": (-0.6, 5),
        "grows one": (5, -0.2),
        "too little": (0.1, 0),
        "too": (0.2, 0.2),
    }

    def gains_with(chosen):
        return {n: sum(effects[option][n] for option in chosen) for n in range(2)}

    assert options.choose(effects, gains_with) == ["pays", "too"]
