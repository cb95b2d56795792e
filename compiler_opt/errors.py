"""The one exception that commands show as a message instead of a traceback."""

import errno
import os

_FULL = (errno.ENOSPC, errno.EDQUOT)


class UserError(Exception):
    """A problem that the user can fix. The message names the thing, the cause and the next step."""


def explain(error: OSError) -> str:
    """The cause, and for a full disk the next step. A failed write does not say which disk."""
    cause = error.strerror or str(error)
    if error.errno not in _FULL:
        return cause
    scratch = os.environ.get("TMPDIR") or "/tmp"
    return (
        f"{cause}\n  Free some space for the output and in {scratch} (TMPDIR moves the scratch "
        "files), then repeat the command."
    )


def as_os_error(message: str) -> OSError:
    """For a failed write that another program or library reports only as text."""
    for code in _FULL:
        # As a cause, not as a string in a line of source that a compiler quotes.
        if any(lead + os.strerror(code) in message for lead in (": ", "; ", ": '", "; '")):
            return OSError(code, os.strerror(code))
    return OSError(message)
