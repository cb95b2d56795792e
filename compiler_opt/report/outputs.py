"""Checks that what a report would replace is from an earlier report."""

import re
from pathlib import Path

from compiler_opt import ownership
from compiler_opt.report import objects

# Every page has this head, which ends with the verdict. Pages of earlier versions must match too.
_PAGE_HEAD = re.compile(
    rb"""content="default-src 'none'; style-src 'unsafe-inline'">\s*"""
    rb"<title>[^<]*: (no change|[\d.]+% (smaller|larger))"
)
_HEAD_BYTES = 65536
# Matplotlib's signature, after the width that `importance_plot` draws at.
_PLOT_HEAD = re.compile(b"IHDR" + (1430).to_bytes(4, "big") + b".*Software\0Matplotlib", re.DOTALL)


def check_replaceable(output: Path) -> None:
    """For `report.json`, `report.html` and `objects/` in `output`."""
    is_report = ownership.json_with("version", "clang", "baseline", "policy", "programs")
    ownership.check_file(output / "report.json", is_report)
    ownership.check_file(output / "report.html", _starts_like(_PAGE_HEAD))
    objects.check_replaceable(output / "objects")


def check_plot_replaceable(path: Path) -> None:
    """For the plot of feature importance, where the user did not name it."""
    remedy = "Move it away, or name the plot with --plot_file."
    ownership.check_file(path, _starts_like(_PLOT_HEAD), remedy)


def _starts_like(pattern: re.Pattern[bytes]) -> ownership.IsOurs:
    return lambda path: bool(pattern.search(ownership.head(path, _HEAD_BYTES)))
