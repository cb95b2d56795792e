"""Draws feature importance: how much each feature matters, and in which direction."""

from pathlib import Path

import numpy as np

from compiler_opt.process import atomic
from compiler_opt.report.importance import Importance

FORMATS = (".png", ".svg", ".pdf")
_FEATURES = 15
_COLOURS = "coolwarm"


def write(importance: Importance, path: Path) -> None:
    # Only the train extra has Matplotlib, and --help must work without it.
    from matplotlib.cm import ScalarMappable
    from matplotlib.figure import Figure

    ranking = importance.ranking()[:_FEATURES]
    figure = Figure(figsize=(11, 2 + 0.33 * len(ranking)), dpi=130, layout="constrained")
    bars, dots = figure.subplots(1, 2, sharey=True, width_ratios=[1, 2])
    jitter = np.random.default_rng(0).uniform(-0.3, 0.3, len(importance.data))
    for row, (name, mean) in enumerate(ranking):
        column = importance.names.index(name)
        bars.barh(row, mean, color="#56616d")
        shades = _percentiles(importance.data[:, column])
        dots.scatter(
            importance.values[:, column], row + jitter, 9, shades, cmap=_COLOURS, vmin=0, vmax=1
        )
    bars.set_yticks(range(len(ranking)), [name for name, _ in ranking])
    bars.invert_yaxis()
    bars.set_xlabel("Mean absolute Shapley value")
    dots.set_xlabel("Shapley value: left keeps the call, right inlines it")
    dots.axvline(0, color="#a5aeb8", linewidth=0.8, zorder=0)
    for axes in (bars, dots):
        axes.spines[["top", "right", "left"]].set_visible(False)
        axes.tick_params(left=False)
    scale = figure.colorbar(ScalarMappable(cmap=_COLOURS), ax=dots, aspect=40)
    scale.set_ticks([0, 1], labels=["low", "high"])
    scale.set_label("The feature's value", labelpad=-15)
    count = len(importance.data)
    figure.suptitle(f"What moves the policy's {importance.explained}, over {count:,} call sites")
    with atomic.new_file(path) as partial:
        figure.savefig(partial, format=path.suffix[1:])


def _percentiles(values: np.ndarray) -> np.ndarray:
    """From 0 for the lowest to 1 for the highest, since a few values dwarf the rest."""
    below = np.searchsorted(np.sort(values), values)
    return below / max(below.max(), 1)
