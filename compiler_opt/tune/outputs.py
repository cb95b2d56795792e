"""Checks that what `tune` and `shrink` would replace beside the policy is from one of them."""

from pathlib import Path

from compiler_opt import ownership
from compiler_opt.learn import outputs as training
from compiler_opt.policy import files

_LTO_STAGES = ("before_link", "in_link")


def check_replaceable(output: Path, trains: bool) -> None:
    """Other files may stay in `training/` and in the folders of LTO's stages."""
    stages = [output / name for name in _LTO_STAGES]
    is_exceptions = ownership.json_with("version", "use_model", "inline", "keep_call")
    for folder in (output, *stages):
        ownership.check_folder(folder)
        ownership.check_file(folder / "tuning.npz", ownership.archive_with("steps"))
        ownership.check_file(folder / "previous_exceptions.json", is_exceptions)
        if trains:
            training.check_replaceable(folder / "training")
    for stage in stages:
        ownership.check_folder(stage / "saved_policy", lambda at: (at / files.EXCEPTIONS).exists())
