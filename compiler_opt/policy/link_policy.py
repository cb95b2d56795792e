"""`lto.json`: which policy decides inside an LTO link.

Without the file, the directory's own does. With it, `link/` does if "in_link" is true, and
otherwise none. The launcher imports this, so it stays clear of slow imports.
"""

import os

from compiler_opt import quick_json
from compiler_opt.errors import UserError
from compiler_opt.policy import files

FILE_NAME = "lto.json"
FOLDER = "link"
_VERSION = 1


def folder_of(policy: str) -> str | None:
    """None if links are to run as they are."""
    content = files.read(policy, FILE_NAME)
    if content is None:
        return policy
    path = os.path.join(policy, FILE_NAME)
    try:
        fields = quick_json.loads(content)
        if fields["version"] > _VERSION:
            raise UserError(f"{path} has format version {fields['version']}. Upgrade compiler-opt.")
        if not isinstance(fields["in_link"], bool):
            raise ValueError('"in_link" must be true or false')
    except (ValueError, LookupError, TypeError) as error:
        raise UserError(f"{path} is damaged ({error!r}). Restore it, or shrink again.") from None
    return os.path.join(policy, FOLDER) if fields["in_link"] else None


def render(in_link: bool) -> str:
    return f'{{"version": {_VERSION}, "in_link": {str(in_link).lower()}}}\n'
