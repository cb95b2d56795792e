"""How much of the corpus chose the saved policy, so that a short run cannot overrule a long one."""

import json
import math
from pathlib import Path

from compiler_opt.build.progress import Progress
from compiler_opt.corpus.corpus import Corpus
from compiler_opt.errors import UserError
from compiler_opt.policy.directory import PolicyDirectory
from compiler_opt.process import atomic

FILE_NAME = "evidence.json"

# A sample's size follows the measured speed, so it varies somewhat at the same budget.
_ENOUGH = 2 / 3


def may_replace(root: Path, corpus: Corpus, progress: Progress) -> bool:
    """Whether a run on `corpus` may replace the saved policy. If so, later runs must match it."""
    policy, path = PolicyDirectory.in_output(root), root / FILE_NAME
    modules = len(corpus.modules)
    share = modules / (modules + corpus.left_out)
    most_modules, largest_share = _read(path) if path.exists() and not policy.is_empty else (0, 0)
    # Either may fall by itself, if the corpus is another one.
    enough = modules >= _ENOUGH * most_modules or share >= _ENOUGH * largest_share
    if not enough:
        progress.say(
            f"{policy} was chosen on more modules than this run measures, so it stays. "
            "Training goes on in the checkpoint; a larger --time_budget can replace it."
        )
    # Keeping the larger record stops a series of ever shorter runs from wearing it down.
    if modules >= most_modules or share >= largest_share:
        atomic.write(path, json.dumps({"version": 1, "modules": modules, "share": share}) + "\n")
    return enough


def _read(path: Path) -> tuple[float, float]:
    try:
        record = json.loads(path.read_bytes())
        return float(record["modules"] or math.inf), float(record["share"])
    except (ValueError, LookupError, TypeError):
        raise UserError(f"{path} is damaged. Delete it; the policy is not affected.") from None
