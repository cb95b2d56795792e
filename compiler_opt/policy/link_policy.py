"""`lto.json`: which policy decides inside an LTO link.

`link/` does if "in_link" is true, and otherwise none. Without the file, the policy was never
measured in a link. The launcher imports this, so it stays clear of slow imports.
"""

import os

from compiler_opt.policy import files
from compiler_opt.policy.scope import Scope

FILE_NAME = files.LTO
FOLDER = "link"
_VERSION = 1


def folder_of(policy: str, scope: Scope) -> str | None:
    """None if links are to run as they are. `scope` is that of `policy`."""

    def in_link(fields: dict[str, object]) -> bool:
        if not isinstance(fields["in_link"], bool):
            raise ValueError('"in_link" must be true or false')
        return fields["in_link"]

    if (content := files.read(policy, FILE_NAME)) is None:
        return policy if scope.thinlto_back_ends else None
    decides = files.parse_json(content, os.path.join(policy, FILE_NAME), _VERSION, in_link)
    return os.path.join(policy, FOLDER) if decides else None


def render(in_link: bool) -> str:
    return f'{{"version": {_VERSION}, "in_link": {str(in_link).lower()}}}\n'
