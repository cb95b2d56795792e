"""`exceptions.json`: where tuning found that a policy is wrong for one program."""

import dataclasses
import json
from collections.abc import Mapping
from pathlib import Path

from compiler_opt.errors import UserError

FILE_NAME = "exceptions.json"
_VERSION = 1


@dataclasses.dataclass(frozen=True)
class Exceptions:
    # Answers by site key. They hold in every module, and outrank the model and the heuristic.
    sites: Mapping[int, bool] = dataclasses.field(default_factory=dict)
    # Whether the model answers for the other sites. If not, the heuristic does.
    use_model: bool = True
    # Modules where the heuristic answers in any case: each one's name, and its source's file name.
    heuristic_modules: Mapping[str, str] = dataclasses.field(default_factory=dict)

    def uses_model(self, module: str) -> bool:
        return self.use_model and module not in self.heuristic_modules

    def to_json(self) -> str:
        def keys(answer: bool) -> list[str]:
            return sorted(
                f"{k % 2**64:016x}" for k, inline in self.sites.items() if inline == answer
            )

        fields = {
            "version": _VERSION,
            "use_model": self.use_model,
            "heuristic_modules": dict(sorted(self.heuristic_modules.items())),
            "inline": keys(True),
            "keep_call": keys(False),
        }
        return json.dumps(fields, indent=1) + "\n"

    @classmethod
    def read(cls, folder: Path) -> "Exceptions":
        """None at all, if the policy was never tuned."""
        path = folder / FILE_NAME
        if not path.exists():
            return cls()
        try:
            fields = json.loads(path.read_bytes())
            if fields["version"] > _VERSION:
                raise UserError(
                    f"{path} has format version {fields['version']}. Upgrade compiler-opt."
                )
            sites = {
                int.from_bytes(bytes.fromhex(key), "big", signed=True): name == "inline"
                for name in ("inline", "keep_call")
                for key in fields[name]
            }
            return cls(sites, bool(fields["use_model"]), dict(fields["heuristic_modules"]))
        except (ValueError, LookupError, TypeError) as error:
            raise UserError(f"{path} is damaged ({error!r}). Restore it, or tune again.") from None
