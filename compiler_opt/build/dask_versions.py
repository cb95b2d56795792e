"""Checks the versions of Dask, and of the packages that it needs alike on all machines."""

import re
from collections.abc import Callable, Mapping

from distributed import versions

from compiler_opt.errors import UserError

# The first whose `Scheduler.identity` takes `n_workers`, without which it may list only some.
_OLDEST = (2025, 4)

# By package. None for one that is not installed.
Packages = Mapping[str, str | None]


def require_recent(machine: str, packages: Packages) -> None:
    found = packages.get("distributed")
    if found and tuple(map(int, re.findall(r"\d+", found))) < _OLDEST:
        oldest = ".".join(map(str, _OLDEST))
        raise UserError(
            f"{machine} has Dask's distributed {found}, but --scheduler needs {oldest} or newer.\n"
            f"  Run pip install 'dask[distributed]>={oldest}' on all machines, and restart Dask."
        )


class VersionCheck:
    """Compares what Dask's own warning does, which is a table and misses workers that join later.

    Each difference is told once, for the first machine that has it.
    """

    def __init__(self, say: Callable[[str], None]) -> None:
        self._say = say
        self._ours: Packages = versions.get_versions()["packages"]
        self._seen = set(self._ours.items())
        require_recent("this machine", self._ours)

    def scheduler(self, label: str, packages: Packages) -> None:
        require_recent(label, packages)
        relevant = versions.scheduler_relevant_packages
        self.worker(label, {name: packages[name] for name in relevant & packages.keys()})

    def worker(self, label: str, packages: Packages) -> None:
        new = sorted(each for each in packages.items() - self._seen if each[0] in self._ours)
        self._seen.update(new)
        if new:
            differences = ", ".join(
                f"{name} ({version or 'none'} there, {self._ours[name] or 'none'} here)"
                for name, version in new
            )
            self._say(
                f"warning: {label} has another version of {differences}. "
                "If Dask fails, install the same versions on all machines."
            )
