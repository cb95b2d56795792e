"""The one exception that commands show as a message instead of a traceback."""

import errno
import os


class UserError(Exception):
    """A problem that the user can fix. The message names the thing, the cause and the next step."""


def explain(error: OSError) -> str:
    """The cause, and for a full disk the next step. A failed write does not say which disk."""
    cause = error.strerror or str(error)
    if error.errno not in (errno.ENOSPC, errno.EDQUOT):
        return cause
    scratch = os.environ.get("TMPDIR") or "/tmp"
    return (
        f"{cause}\n  Free some space for the output and in {scratch} (TMPDIR moves the scratch "
        "files), then repeat the command."
    )
