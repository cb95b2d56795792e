"""`corpus_description.json`, in ml-compiler-opt's format."""

import dataclasses
import json
from pathlib import Path, PurePosixPath

from compiler_opt.corpus import limits
from compiler_opt.errors import UserError
from compiler_opt.process import atomic

FILE_NAME = "corpus_description.json"
KEYS = ("modules",)


@dataclasses.dataclass(frozen=True)
class Description:
    modules: list[str]
    has_thinlto: bool = False
    global_command_override: list[str] | None = None

    def write(self, corpus: Path) -> None:
        fields = {key: value for key, value in vars(self).items() if value is not None}
        atomic.write(corpus / FILE_NAME, json.dumps(fields, indent=2) + "\n")

    @classmethod
    def read(cls, corpus: Path) -> "Description":
        path = corpus / FILE_NAME
        if not path.is_file():
            raise UserError(
                f"{corpus} is not a corpus: it has no {FILE_NAME}. Make one with extract_ir."
            )
        limits.check_list(path)
        try:
            fields = json.loads(path.read_bytes())
        except ValueError as error:
            raise UserError(f"{path} is not valid JSON: {error}") from None
        if not isinstance(fields, dict) or not _is_strings(fields.get("modules")):
            raise UserError(f'{path} must be a JSON object with a list of names under "modules"')
        if not fields["modules"]:
            raise UserError(f"{path} lists no modules. Run extract_ir again and read its summary.")
        limits.check_count(len(fields["modules"]), path)
        for name in fields["modules"]:
            if name.startswith("/") or ".." in PurePosixPath(name).parts:
                raise UserError(f"{path}: module {name} is outside the corpus folder")
        has_thinlto = fields.get("has_thinlto", False)
        if not isinstance(has_thinlto, bool):
            raise UserError(f'{path}: "has_thinlto" must be true or false, not {has_thinlto!r}')
        override = fields.get("global_command_override")
        if override is not None and not _is_strings(override):
            raise UserError(f'{path}: "global_command_override" must be a list of arguments')
        return cls(list(dict.fromkeys(fields["modules"])), has_thinlto, override)


def _is_strings(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(item, str) for item in value)
