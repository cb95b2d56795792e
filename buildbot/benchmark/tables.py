"""Results as Markdown."""

import statistics
from collections.abc import Mapping, Sequence


def spread(values: Sequence[float], digits: int = 2) -> str:
    """The mean, and the range if the values differ."""
    if not values:
        return ""
    # Adding zero turns -0.00 into 0.00.
    mean, low, high = (
        f"{round(value, digits) + 0.0:,.{digits}f}"
        for value in (statistics.fmean(values), min(values), max(values))
    )
    return mean if low == high else f"{mean} ({low} to {high})"


def counts(by_name: Mapping[str, int]) -> str:
    return ", ".join(f"{name} {count:,}" for name, count in by_name.items())


def markdown(title: str, header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Columns that are empty in every row are left out."""
    used = [column for column in range(len(header)) if any(row[column] for row in rows)]
    lines = [header, ["---"] * len(header), *rows]
    table = "\n".join("| " + " | ".join(line[column] for column in used) + " |" for line in lines)
    return f"### {title}\n\n{table}\n"
