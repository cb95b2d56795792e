"""`tuning.npz`: what a later run in the same output folder goes on from."""

from pathlib import Path

import numpy as np

from compiler_opt.errors import UserError
from compiler_opt.policy import archive, exceptions
from compiler_opt.policy.exceptions import Exceptions

FILE_NAME = "tuning.npz"
BACKUP = "previous_exceptions.json"
_VERSION = 1


def read(output: Path) -> dict[str, np.ndarray]:
    """Empty without the file."""
    path = output / FILE_NAME
    return archive.read(path, _VERSION, "Delete it; saved_policy stays.") if path.exists() else {}


def write(output: Path, arrays: dict[str, np.ndarray]) -> None:
    archive.write(output / FILE_NAME, _VERSION, arrays)


def has_policy(output: Path) -> bool:
    """Refuses another command's policy, which is not ours to replace."""
    folder = output / "saved_policy"
    if not folder.exists() or not any(folder.iterdir()):
        return False
    if not (folder / exceptions.FILE_NAME).exists():
        raise UserError(f"{folder} is not from tune. Choose another output folder.")
    return True


def tuned_whole(output: Path) -> bool:
    """Whether `output` has a policy that was tuned on all of its program."""
    return has_policy(output) and not read(output).get("sampled", False)


def is_trained(output: Path) -> bool:
    """Whether training has had its chance. A short run may have left it no time."""
    if not has_policy(output):
        return False
    return bool(read(output).get("trained", Exceptions.read(output / "saved_policy").use_model))
