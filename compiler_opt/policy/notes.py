"""What `policy.json` tells its reviewers beside the choices. No compile depends on it."""

from _collections_abc import Mapping

# A choice, as what it is for and what it is: a site key and `INLINING`, a module and an option, a
# function and a pass to skip, or a function and `ORDER`.
Choice = tuple[int | str, str]
INLINING, ORDER = "inlining", "order"


class Notes:
    """Attributes:
    saved: the linked bytes that each choice saved when it was made.
    places: for a site key, a module that has such a call, and the callee. For a function, the
        module whose copy the link keeps, and the function itself.
    sources: those of the modules in `places`.
    """

    def __init__(
        self,
        saved: Mapping[Choice, float] | None = None,
        places: Mapping[int | str, tuple[str, str]] | None = None,
        sources: Mapping[str, str] | None = None,
    ) -> None:
        self.saved = saved or {}
        self.places = places or {}
        self.sources = sources or {}
