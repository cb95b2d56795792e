"""Finds a compile among the modules that a policy lists, wherever the checkout and the build are.

A module is known by its source. Its object counts only among namesakes, so that the name of the
build folder does not matter.
"""

import os
from _collections_abc import Mapping


def file_name(name: str, source: str) -> str:
    """What a module shares with its namesakes."""
    return (source or name).rpartition("/")[2]


class ModuleIndex:
    def __init__(self, modules: Mapping[str, str]) -> None:
        """`modules` maps names, as `corpus.module_names` gives them, to their sources' paths.

        A source is "" where it is not known. The object's file name then stands in for it.
        """
        self._namesakes: dict[str, list[tuple[str, str]]] = {}
        for name, source in modules.items():
            self._namesakes.setdefault(file_name(name, source), []).append((name, source))

    def find(self, source: str, output: str) -> str | None:
        """The module whose source, and then whose object, ends most like these. Ties go to the
        shortest name, and then to the first."""

        def rank(module: tuple[str, str]) -> tuple[int, int, int]:
            name, its_source = module
            # Objects that would share a name are numbered.
            stem, _, number = name.rpartition(".")
            name = stem if number.isdigit() and not output.endswith(number) else name
            return -_shared(its_source, source), -_shared(name, output), name.count("/")

        by_source = self._namesakes.get(os.path.basename(source), [])
        by_object = self._namesakes.get(os.path.basename(output), [])
        candidates = [each for each in by_source if each[1]] or [e for e in by_object if not e[1]]
        return min(candidates, key=rank)[0] if candidates else None


def shortened(modules: Mapping[str, str]) -> dict[str, str]:
    """With each source cut to the last parts that tell it from the others, for storing."""
    endings: dict[str, set[str]] = {}
    for source in set(modules.values()):
        for ending in _endings(source):
            endings.setdefault(ending, set()).add(source)
    return {
        name: next((each for each in _endings(source) if len(endings[each]) == 1), source)
        for name, source in modules.items()
    }


def _endings(path: str) -> list[str]:
    parts = path.split("/")
    return ["/".join(parts[start:]) for start in reversed(range(len(parts)))]


def _shared(first: str, second: str) -> int:
    """How many parts two paths have in common at their ends."""
    backwards = [path.split("/")[::-1] for path in (first, second)]
    return len(os.path.commonprefix(backwards))  # noqa: RUF071 (of lists)
