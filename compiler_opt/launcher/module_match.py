"""Finds which of a corpus's modules a compile makes, wherever the checkout and the build are."""

import os
from _collections_abc import Mapping


def find(modules: Mapping[str, str], source: str, output: str) -> str | None:
    """`modules` maps names, as `corpus.module_names` gives them, to their sources' file names.

    A name ends with the object's path from the working directory. What comes before it is either
    the way from the top of the build, or the name of one corpus among several. So the name that
    shares the longest tail with the object's absolute path wins, and then the shortest.
    """
    file_name = os.path.basename(source)
    plain = [part for part in os.path.relpath(output).split("/") if part != ".."][::-1]
    absolute = os.path.abspath(output).split("/")[::-1]
    ranked = []
    for name, its_source in modules.items():
        if its_source not in (file_name, ""):
            continue
        stem, _, number = name.rpartition(".")
        numbered = number.isdigit() and not output.endswith(number)
        parts = (stem if numbered else name).split("/")[::-1]
        if parts[: len(plain)] == plain:
            shared = len(os.path.commonprefix([parts, absolute]))  # noqa: RUF071 (of lists)
            ranked.append((-shared, len(parts), name))
    return min(ranked)[2] if ranked else None
