"""`json.loads` without importing `json`, which would cost the launcher 4 ms on every compile."""

from _json import make_scanner

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class _Defaults:
    strict = True
    object_hook = object_pairs_hook = None
    parse_int = int
    parse_float = parse_constant = float


def loads(content: bytes) -> "Any":
    try:
        text = content.decode().strip()
        value, end = make_scanner(_Defaults)(text, 0)  # type: ignore[arg-type]
        if end == len(text):
            return value
    # The scanner raises SystemError when it cannot find `json` to word its complaint.
    except (ValueError, StopIteration, SystemError):
        pass
    import json

    return json.loads(content)
