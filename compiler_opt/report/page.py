"""`report.html`: a report as one page that needs no other file."""

import collections
import math
from collections.abc import Sequence
from typing import Any

import jinja2
import numpy as np

from compiler_opt.report import breakdown

# The page stays short on any corpus; report.json has the rest.
_ROWS_EACH_WAY = 10
_FAILURES = 50
_ROWS = 50
# For the lists that a reviewer reads whole.
_ROWS_TO_REVIEW = 5000
_PROGRAMS_WITH_MEMORY = 10
_CURVE_POINTS = 500


def render(report: dict[str, Any]) -> bytes:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"number": "{:,}".format, "signed": _signed, "growth": breakdown.growth}
    modules = report["modules"]
    measured = [module for module in modules if module["baseline_bytes"] is not None]
    failed = [module for module in modules if "problem" in module]
    functions = [row for rows in report["functions"].values() for row in rows]
    programs = [
        {**program, **{f"{s}_bytes": program[s]["linked_bytes"] for s in ("baseline", "policy")}}
        for program in report["programs"]
    ]
    with_memory = [program for program in programs if program.get("memory")]
    text = environment.get_template("page.html.jinja").render(
        report=report,
        programs=programs,
        shown_programs=_most_changed(programs),
        shown_sections=_most_changed(list(filter(breakdown.growth, report["sections"]))),
        modules=breakdown.extremes(measured, _ROWS_EACH_WAY),
        functions=breakdown.extremes(functions, _ROWS_EACH_WAY),
        outcomes=collections.Counter(module["outcome"] for module in modules).most_common(),
        failures=failed[:_FAILURES],
        failure_count=len(failed),
        recommended=report.get("recommended", True) and not report.get("problems"),
        problems=report.get("problems", [])[:_FAILURES],
        left_alone=report.get("left_alone", [])[:_ROWS_TO_REVIEW],
        changed=report.get("changed_functions", [])[:_ROWS_TO_REVIEW],
        unchecked=[why for program in with_memory for why in program["memory"]["unchecked"]],
        with_memory=len(with_memory),
        shown_memory=list(map(_memory, with_memory[:_PROGRAMS_WITH_MEMORY])),
        curve=_curve(report["history"]) if report["history"] else None,
    )
    # File names need not be UTF-8.
    return text.encode(errors="backslashreplace")


def _most_changed(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The rows that changed most, or all in their order if they are few."""
    if len(rows) <= _ROWS:
        return rows
    return sorted(rows, key=lambda row: -abs(breakdown.growth(row)))[:_ROWS]


def _memory(program: dict[str, Any]) -> dict[str, Any]:
    """The program with the rows of its two tables. The deepest entry point leads the second."""
    memory = program["memory"]
    totals = {"Flash": memory["flash"], "RAM": memory["ram"]}
    return {
        **program,
        "totals": [{"name": name, **pair} for name, pair in totals.items() if pair],
        "stack": memory["stack"][: 2 * _ROWS_EACH_WAY],
    }


def _signed(value: float, form: str = ",") -> str:
    return f"{value:+{form}}".replace("-", "\N{MINUS SIGN}") if value else "0"


def _curve(history: Sequence[dict[str, float]]) -> dict[str, Any]:
    """A staircase and its ticks, in percent of the plot, so that it fits any width."""
    points = sorted((point["seconds"], point["gain"]) for point in history)
    step = -(-len(points) // _CURVE_POINTS)
    seconds, gains = np.array([(0, 0), *points[(len(points) - 1) % step :: step]]).T
    unit, length = ("h", 3600) if seconds[-1] > 10800 else ("min", 60)
    if seconds[-1] < 180:
        unit, length = "s", 1
    xs, x_ticks = _axis(seconds / length)
    ys, y_ticks = _axis(gains * 100)
    steps = "".join(f"H{x:.2f}V{100 - y:.2f}" for x, y in zip(xs, ys, strict=True))
    return {
        "path": f"M0 {100 - ys[0]:.2f}{steps}",
        "zero": round(100 - ys[0], 2),
        "end": (round(xs[-1], 2), round(100 - ys[-1], 2)),
        "x_ticks": [(at, f"{value:g} {unit}") for at, value in x_ticks],
        "y_ticks": [(100 - at, f"{value:g}%") for at, value in y_ticks],
        "summary": f"{gains[-1]:.2%} after {seconds[-1] / length:.3g} {unit}",
    }


def _axis(values: np.ndarray) -> tuple[np.ndarray, list[tuple[float, float]]]:
    """Each value's position from 0 to 100, and each tick's position and value."""
    low, high = values.min(), values.max() if np.ptp(values) else 1
    # The smallest round step that covers the values in about five steps.
    least = (high - low) / 5
    power = 10 ** math.floor(math.log10(least))
    step = power * next((factor for factor in (1, 2, 5) if factor * power >= least), 10)
    ticks = step * np.arange(math.floor(low / step), math.ceil(high / step) + 1)
    positions = np.linspace(0, 100, len(ticks)).round(2)
    return np.interp(values, ticks, positions), list(zip(positions, ticks, strict=True))
