"""The plot of gain against compiles."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from matplotlib.figure import Figure

from compiler_opt.process import atomic


def gain_against_compiles(
    path: Path, curves: Sequence[Sequence[tuple[int, float]]], levels: Mapping[str, float]
) -> None:
    """`curves` has a run per seed; `levels` are the gains of given policies."""
    figure = Figure(figsize=(6.4, 3.6), layout="constrained")
    axes = figure.subplots()
    for number, curve in enumerate(curves):
        label = "train_locally, a line per seed" if number == 0 else None
        axes.plot(*zip(*curve, strict=True), "o-", color="C0", markersize=4, label=label)
    for number, (label, gain) in enumerate(levels.items(), start=1):
        axes.axhline(gain, color=f"C{number}", linestyle="--", label=label.replace("$", r"\$"))
    axes.set(xlabel="Compiles", ylabel="Linked size saved, C++ mean (%)", xlim=(0, None))
    axes.grid(alpha=0.3)
    axes.legend()
    with atomic.new_file(path) as partial:
        figure.savefig(partial, format="png", dpi=110)
