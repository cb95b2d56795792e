import numpy as np
import pytest

from compiler_opt.report import page


@pytest.mark.parametrize(
    ("values", "ticks"),
    [
        ([0, 8.4], [0, 2, 4, 6, 8, 10]),
        ([0, 172], [0, 50, 100, 150, 200]),
        ([0, -2, 1], [-2, -1, 0, 1]),
        ([0, 0.03], [0, 0.01, 0.02, 0.03]),
        ([0, 0], [0, 0.2, 0.4, 0.6, 0.8, 1]),
    ],
)
def test_an_axis_covers_its_values_with_round_ticks(values, ticks):
    positions, found = page._axis(np.array(values, float))

    assert [value for _, value in found] == pytest.approx(ticks)
    assert positions == pytest.approx(np.interp(values, [ticks[0], ticks[-1]], [0, 100]), abs=0.01)
