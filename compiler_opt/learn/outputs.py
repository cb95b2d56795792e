"""Checks that what a trainer would replace is from a trainer. It does not load TensorFlow."""

from pathlib import Path

from compiler_opt import ownership
from compiler_opt.errors import UserError
from compiler_opt.learn import coverage
from compiler_opt.learn.evaluation import HISTORY
from compiler_opt.policy import directory, files

CHECKPOINT = "checkpoint.npz"


def check_replaceable(root: Path) -> None:
    ownership.check_folder(root)
    policy = root / "saved_policy"
    if (policy / files.EXCEPTIONS).exists():
        raise UserError(f"{policy} holds a tuned policy. Choose a new output folder.")
    ownership.check_folder(policy, lambda _: (policy / directory.NETWORK).exists())
    ownership.check_file(root / HISTORY, ownership.json_with("version", "best", "candidates"))
    is_evidence = ownership.json_with("version", "modules", "share")
    ownership.check_file(root / coverage.FILE_NAME, is_evidence)
    ownership.check_file(root / CHECKPOINT, ownership.archive_with("round", "features"))
