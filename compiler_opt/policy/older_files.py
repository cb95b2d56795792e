"""Reads `exceptions.json` and `lto.json`, which tuned policies had until version 0.2."""

from compiler_opt.policy import files
from compiler_opt.policy.exceptions import Exceptions
from compiler_opt.policy.scope import SIZE_LEVELS, Scope

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

EXCEPTIONS, LTO = "exceptions.json", "lto.json"
# With the cache of the model's answers, which nothing reads any more.
NAMES = (EXCEPTIONS, LTO, "answers.bin")
_VERSION = 1


def exceptions_and_scope(folder: str) -> tuple[Exceptions | None, Scope]:
    """A policy that names no level is for size."""

    def convert(stored: "dict[str, Any]") -> tuple[Exceptions, Scope]:
        sites = {
            int.from_bytes(bytes.fromhex(key), "big", signed=True): name == "inline"
            for name in ("keep_call", "inline")
            for key in stored[name]
        }
        lists: dict[str, Any] = {
            name: dict(stored.get(name, {})) for name in ("heuristic_modules", "model_modules")
        }
        levels = files.strings([stored["level"]]) if stored.get("level") else SIZE_LEVELS
        return Exceptions(sites, bool(stored["use_model"]), **lists), Scope(levels)

    if (content := files.read(folder, EXCEPTIONS)) is None:
        return None, Scope(SIZE_LEVELS)
    return files.parse_json(content, f"{folder}/{EXCEPTIONS}", _VERSION, convert)


def decides_in_link(folder: str) -> bool | None:
    if (content := files.read(folder, LTO)) is None:
        return None
    path = f"{folder}/{LTO}"
    return files.parse_json(content, path, _VERSION, lambda stored: files.flag(stored["in_link"]))
