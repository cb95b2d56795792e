"""The one exception that commands show as a message instead of a traceback."""


class UserError(Exception):
    """A problem that the user can fix. The message names the thing, the cause and the next step."""
