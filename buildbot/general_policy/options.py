"""Chooses the LLVM options that a general policy sets in every file of one language."""

import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence

# In percentage points: what an option must add to the mean gain, and may take from any one package.
_LEAST_ADDED, _MOST_TAKEN = 0.1, 0.5
# With it, no package may have a lower gain than this.
_WORST_GAIN = -0.1


def choose(
    candidates: Iterable[str], gains_with: Callable[[Sequence[str]], Mapping[str, float]]
) -> list[str]:
    """Adds each candidate in turn if it pays. `gains_with` gives each package's gain in percent."""
    chosen: list[str] = []
    before = gains_with(chosen)
    for option in candidates:
        after = gains_with([*chosen, option])
        added = [after[name] - before[name] for name in before]
        is_harmless = min(added) >= -_MOST_TAKEN and min(after.values()) >= _WORST_GAIN
        if is_harmless and statistics.fmean(added) >= _LEAST_ADDED:
            chosen, before = [*chosen, option], after
    return chosen
