"""`links.json`: the links that measure a corpus, and the modules that are not measured."""

import base64
import dataclasses
import json
import os
from collections.abc import Collection
from pathlib import Path
from typing import Any

from compiler_opt.errors import UserError
from compiler_opt.link.spec import Archive, Argument, Library, LinkSpec, Object, Partial, Stored
from compiler_opt.process import atomic

FILE_NAME = "links.json"
KEYS = ("version", "links", "skipped_modules")
_VERSION = 1
_WAY_OUT = (
    "\n  Run compiler-opt shrink on the build again, "
    f"or delete {FILE_NAME} to measure by the standard link."
)


@dataclasses.dataclass(frozen=True)
class LinkPlan:
    specs: tuple[LinkSpec, ...] = ()
    """A shared library comes before the links that use it."""
    skipped_modules: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    """A sentence for each link that was left out because it cannot run here."""
    unmeasured: tuple[str, ...] = ()
    """The programs and shared libraries of the build whose links could not be repeated."""

    def groups(self) -> list[tuple[LinkSpec, ...]]:
        """Groups the links that share a module, or of which one uses the other's output."""
        groups: list[set[Object | Library]] = []
        for spec in self.specs:
            joined: set[Object | Library] = {*map(Object, spec.modules)}
            joined.update(map(Library, [spec.target, *spec.libraries]))
            touching = [group for group in groups if group & joined]
            groups = [group for group in groups if group not in touching]
            groups.append(joined.union(*touching))
        return [tuple(s for s in self.specs if Library(s.target) in group) for group in groups]

    def write(self, corpus: Path) -> None:
        links = list(map(_encode_spec, self.specs))
        fields = {"version": _VERSION, "links": links, "skipped_modules": self.skipped_modules}
        fields |= {"unmeasured": self.unmeasured} if self.unmeasured else {}
        atomic.write(corpus / FILE_NAME, json.dumps(fields, indent=1) + "\n")

    @classmethod
    def read(cls, corpus: Path, modules: Collection[str], prefix: str = "") -> "LinkPlan":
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
            specs = tuple(_spec(link, prefix) for link in fields["links"])
            skipped = tuple(prefix + name for name in fields["skipped_modules"])
            unmeasured = [prefix + name for name in fields.get("unmeasured", ())]
        except (OSError, ValueError, LookupError, TypeError) as error:
            raise UserError(f"{path} cannot be read: {error!r}.{_WAY_OUT}") from None
        working: dict[str, LinkSpec] = {}
        warnings = []
        for spec in specs:
            needs = f"{path}: the link of {spec.target} needs"
            for module in spec.modules:
                if module not in modules:
                    raise UserError(f"{needs} {module}, which is not in the corpus.{_WAY_OUT}")
            files = (spec.directory, spec.linker, *spec.files)
            lost = [file for file in files if not os.path.exists(file)]  # noqa: PTH110 (a closed folder is no error)
            if lost := lost or [name for name in spec.libraries if name not in working]:
                unmeasured.append(prefix + spec.target)
                warnings.append(
                    f"{needs} {lost[0]}, which is gone, so the standard link "
                    f"measures its modules{', without LTO' * spec.uses_lto}."
                )
            else:
                working[spec.target] = spec
        return cls(tuple(working.values()), skipped, tuple(warnings), tuple(unmeasured))


def _encode_spec(spec: LinkSpec) -> dict[str, Any]:
    fields = {
        "target": spec.target,
        "linker": spec.linker,
        "directory": spec.directory,
        "arguments": list(map(_encode, spec.arguments)),
        "files": spec.files,
        "without_lto": spec.uses_lto,
    }
    return fields | ({"indirect": list(map(_encode, spec.indirect))} if spec.indirect else {})


def _encode(item: Argument) -> Any:
    if isinstance(item, str):
        return item
    if isinstance(item, Library):
        return {"recipe": item.target}
    fields: dict[str, Any]
    if isinstance(item, Archive):
        members = list(map(_encode, item.members))
        fields = {"archive": item.name, "members": members, "thin": item.thin}
    elif isinstance(item, Stored):
        fields = {"file_name": item.file_name, "base64": base64.b64encode(item.content).decode()}
    elif isinstance(item, Partial):
        fields = {"partial": _encode_spec(item.link)}
    else:
        fields = {"module": item.module}
    return fields | ({"path": item.path} if item.path else {})


def _spec(fields: dict[str, Any], prefix: str) -> LinkSpec:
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
            return Partial(_spec(item["partial"], prefix), path=path)
        return Object(prefix + item["module"], path=path)

    return LinkSpec(
        fields["target"],
        fields["linker"],
        fields["directory"],
        tuple(map(decode, fields["arguments"])),
        tuple(fields["files"]),
        fields.get("without_lto", False),
        tuple(map(decode, fields.get("indirect", ()))),
    )
