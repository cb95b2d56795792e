"""Joins the corpora in the subfolders of one folder."""

import dataclasses
from pathlib import Path

from compiler_opt.corpus import limits, staging
from compiler_opt.corpus.description import FILE_NAME, KEYS, Description
from compiler_opt.errors import UserError
from compiler_opt.process import atomic


def combine(root: Path) -> dict[str, int]:
    """Describes `root` as one corpus, and returns the number of modules from each subfolder.

    Each part keeps its own description, which marks it as a program that links by itself.
    """
    if not root.is_dir():
        raise UserError(f"{root} is not a folder")
    folders = sorted(path for path in root.iterdir() if (path / FILE_NAME).exists())
    if not folders:
        raise UserError(
            f"no subfolder of {root} has a {FILE_NAME}. "
            f"Extract each program into its own, as in extract_ir --output_dir={root / 'NAME'}."
        )
    parts = {folder.name: Description.read(folder) for folder in folders}
    first = parts[folders[0].name]
    for name, part in parts.items():
        for field, value in vars(part).items():
            if field != "modules" and value != getattr(first, field):
                raise UserError(
                    f"{folders[0]} and {root / name} differ in {field}: "
                    f"{getattr(first, field)} and {value}. Make both the same way."
                )
    modules = [f"{name}/{module}" for name, part in parts.items() for module in part.modules]
    limits.check_count(len(modules), root)
    with atomic.exclusive(root):
        staging.check_ours(root / FILE_NAME, KEYS)
        dataclasses.replace(first, modules=modules).write(root)
    return {name: len(part.modules) for name, part in parts.items()}
