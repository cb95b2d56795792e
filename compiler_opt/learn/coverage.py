"""How much of the corpus chose the saved policy, so that a short run cannot overrule a long one."""

import json
import math
from pathlib import Path

from compiler_opt.build.progress import Progress
from compiler_opt.errors import UserError
from compiler_opt.learn.evaluation import HISTORY
from compiler_opt.process import atomic

FILE_NAME = "evidence.json"

# Samples follow the measured speed, so those of equal budgets differ somewhat.
_ENOUGH = 2 / 3


def may_replace(root: Path, modules: int, share: float, observer: Progress) -> bool:
    """Whether a run that measures `modules`, a `share` of its corpus, may replace `saved_policy`.

    If so, it becomes the evidence that later runs must match.
    """
    most_modules, largest_share = _read(root) if (root / "saved_policy").exists() else (0, 0)
    # Either may fall by itself, if the corpus is another one.
    enough = modules >= _ENOUGH * most_modules or share >= _ENOUGH * largest_share
    if not enough:
        observer.say(
            f"{root / 'saved_policy'} was chosen on more modules than this run measures, so it "
            "stays. Training goes on in the checkpoint; a larger --time_budget can replace it."
        )
    # Keeping the larger record stops a series of ever shorter runs from wearing it down.
    if modules >= most_modules or share >= largest_share:
        most_modules, largest_share = modules, share
    known = None if math.isinf(most_modules) else int(most_modules)
    record = {"version": 1, "modules": known, "share": largest_share}
    atomic.write(root / FILE_NAME, json.dumps(record) + "\n")
    return enough


def _read(root: Path) -> tuple[float, float]:
    path = root / FILE_NAME
    try:
        if path.exists():
            record = json.loads(path.read_bytes())
            return float(record["modules"] or math.inf), float(record["share"])
        # Older runs say only whether they sampled.
        path = root / HISTORY
        if path.exists() and not json.loads(path.read_bytes())["candidates"][0].get("sampled"):
            return math.inf, 1
    except (ValueError, LookupError, TypeError, AttributeError):
        raise UserError(f"{path} is damaged. Delete it; saved_policy is not affected.") from None
    return 0, 0
