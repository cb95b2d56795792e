"""`links.json`: which links measure a corpus, and which modules no measure needs."""

import base64
import dataclasses
import json
import os
from collections.abc import Collection
from pathlib import Path
from typing import Any

from compiler_opt.corpus import own_files
from compiler_opt.errors import UserError
from compiler_opt.link.recipe import Archive, Argument, Library, Object, Partial, Recipe, Stored
from compiler_opt.process import atomic

FILE_NAME = "links.json"
_VERSION = 1
_WAY_OUT = (
    "\n  Run compiler-opt shrink on the build again, "
    f"or delete {FILE_NAME} to measure by the standard link."
)


@dataclasses.dataclass(frozen=True)
class Plan:
    recipes: tuple[Recipe, ...] = ()
    """A shared library comes before the recipes that use it."""
    skipped_modules: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    """A sentence for each link that was left out because it cannot run here."""
    unmeasured: tuple[str, ...] = ()
    """The programs and shared libraries of the build whose links could not be repeated."""

    def groups(self) -> list[tuple[Recipe, ...]]:
        """The recipes, joined wherever they share a module or one links with another."""
        groups: list[set[Object | Library]] = []
        for recipe in self.recipes:
            joined: set[Object | Library] = {*map(Object, recipe.modules)}
            joined.update(map(Library, [recipe.target, *recipe.libraries]))
            touching = [group for group in groups if group & joined]
            groups = [group for group in groups if group not in touching]
            groups.append(joined.union(*touching))
        return [tuple(r for r in self.recipes if Library(r.target) in group) for group in groups]

    def write(self, corpus: Path) -> None:
        links = list(map(_encode_recipe, self.recipes))
        fields = {"version": _VERSION, "links": links, "skipped_modules": self.skipped_modules}
        fields |= {"unmeasured": self.unmeasured} if self.unmeasured else {}
        check_ours(corpus)
        atomic.write(corpus / FILE_NAME, json.dumps(fields, indent=1) + "\n")

    @classmethod
    def read(cls, corpus: Path, modules: Collection[str], prefix: str = "") -> "Plan":
        """The plan of a corpus, which is empty without the file.

        In a combined corpus, the names of a part's `modules` start with `prefix`.
        """
        path = corpus / FILE_NAME
        if not path.exists():
            return cls()
        try:
            fields = json.loads(path.read_bytes())
            if fields["version"] != _VERSION:
                raise UserError(
                    f"{path} has version {fields['version']}, not {_VERSION}.{_WAY_OUT}"
                )
            recipes = tuple(_recipe(link, prefix) for link in fields["links"])
            skipped = tuple(prefix + name for name in fields["skipped_modules"])
            unmeasured = [prefix + name for name in fields.get("unmeasured", ())]
        except (OSError, ValueError, LookupError, TypeError) as error:
            raise UserError(f"{path} cannot be read: {error!r}.{_WAY_OUT}") from None
        working: dict[str, Recipe] = {}
        warnings = []
        for recipe in recipes:
            needs = f"{path}: the link of {recipe.target} needs"
            for module in recipe.modules:
                if module not in modules:
                    raise UserError(f"{needs} {module}, which is not in the corpus.{_WAY_OUT}")
            files = (recipe.directory, recipe.linker, *recipe.files)
            lost = [file for file in files if not os.path.exists(file)]  # noqa: PTH110 (a closed folder is no error)
            if lost := lost or [name for name in recipe.libraries if name not in working]:
                unmeasured.append(prefix + recipe.target)
                warnings.append(
                    f"{needs} {lost[0]}, which is gone, so the standard link "
                    f"measures its modules{', without LTO' * recipe.without_lto}."
                )
            else:
                working[recipe.target] = recipe
        return cls(tuple(working.values()), skipped, tuple(warnings), tuple(unmeasured))


def check_ours(corpus: Path) -> None:
    """Raises `UserError` if the corpus has a `links.json` that holds no plan."""
    own_files.check_json(corpus / FILE_NAME, {"version", "links", "skipped_modules"})


def _encode_recipe(recipe: Recipe) -> dict[str, Any]:
    fields = {**vars(recipe), "arguments": list(map(_encode, recipe.arguments))}
    del fields["launcher"], fields["indirect"]
    return fields | ({"indirect": list(map(_encode, recipe.indirect))} if recipe.indirect else {})


def _encode(item: Argument) -> Any:
    if isinstance(item, str):
        return item
    if isinstance(item, Library):
        return vars(item)
    fields: dict[str, Any]
    if isinstance(item, Archive):
        members = list(map(_encode, item.members))
        fields = {"archive": item.name, "members": members, "thin": item.thin}
    elif isinstance(item, Stored):
        fields = {"file_name": item.file_name, "base64": base64.b64encode(item.content).decode()}
    elif isinstance(item, Partial):
        fields = {"partial": _encode_recipe(item.link)}
    else:
        fields = {"module": item.module}
    return fields | ({"path": item.path} if item.path else {})


def _recipe(fields: dict[str, Any], prefix: str) -> Recipe:
    def decode(item: Any) -> Any:
        if isinstance(item, str):
            return item
        if "recipe" in item:
            return Library(item["recipe"])
        path = dict(item).get("path", "")
        if "archive" in item:
            members = tuple(map(decode, item["members"]))
            return Archive(item["archive"], members, item.get("thin", False), path=path)
        if "base64" in item:
            return Stored(item["file_name"], base64.b64decode(item["base64"]), path=path)
        if "partial" in item:
            return Partial(_recipe(item["partial"], prefix), path=path)
        return Object(prefix + item["module"], path=path)

    return Recipe(
        fields["target"],
        fields["linker"],
        fields["directory"],
        tuple(map(decode, fields["arguments"])),
        tuple(fields["files"]),
        fields.get("without_lto", False),
        tuple(map(decode, fields.get("indirect", ()))),
    )
