"""The format of `exceptions.json`.

The launcher imports this on every compile, so it stays clear of slow imports.
"""

import sys
from _collections_abc import Mapping

from compiler_opt import quick_json
from compiler_opt.errors import UserError
from compiler_opt.policy.levels import TIGHTEST

_VERSION = 1
_TO_NATIVE = -1 if sys.byteorder == "little" else 1

# The fields of `Exceptions`, in order.
Fields = tuple[Mapping[int, bool], bool, Mapping[str, str], Mapping[str, str], str]


def parse(content: bytes | None, path: str) -> Fields:
    """`content` is None if the policy was never tuned."""
    if content is None:
        return {}, True, {}, {}, TIGHTEST
    try:
        fields = quick_json.loads(content)
        if fields["version"] > _VERSION:
            raise UserError(f"{path} has format version {fields['version']}. Upgrade compiler-opt.")
        sites: dict[int, bool] = {}
        for name in ("keep_call", "inline"):
            # The keys are big-endian. Reversing all their bytes converts thousands at once.
            keys = memoryview(bytes.fromhex("".join(fields[name]))[::_TO_NATIVE])
            sites |= dict.fromkeys(keys.cast("q"), name == "inline")
        heuristic, model = dict(fields["heuristic_modules"]), dict(fields.get("model_modules", {}))
        return (
            sites,
            bool(fields["use_model"]),
            heuristic,
            model,
            str(fields.get("level", TIGHTEST)),
        )
    except (ValueError, LookupError, TypeError) as error:
        raise UserError(f"{path} is damaged ({error!r}). Restore it, or tune again.") from None


def render(fields: Fields) -> str:
    import json

    sites, use_model, heuristic, model, level = fields

    def keys(answer: bool) -> list[str]:
        return sorted(f"{key % 2**64:016x}" for key, inline in sites.items() if inline == answer)

    confusable = set(heuristic.values())
    content = {
        "version": _VERSION,
        "level": level,
        "use_model": use_model,
        "heuristic_modules": dict(sorted(heuristic.items())),
        "model_modules": {
            name: source
            for name, source in sorted(model.items())
            if source in confusable and name not in heuristic
        },
        "inline": keys(True),
        "keep_call": keys(False),
    }
    return json.dumps(content, indent=1) + "\n"
