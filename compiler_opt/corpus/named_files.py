"""The files that a stored command names, which the build's machine had and this one may lack."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

# Clang opens these even to compile bitcode, but their effect is in the bitcode already.
# Each flag maps to the number of arguments that follow it.
_ALREADY_APPLIED = {
    **dict.fromkeys(["-ivfsoverlay", "-vfsoverlay", "-working-directory"], 1),
    "--warning-suppression-mappings": 0,
}
# These steer the optimizer or the code generator.
_STEERING = (
    *("-fprofile-instrument-use-path=", "-fprofile-sample-use=", "-fprofile-remapping-file="),
    *("-fmemory-profile-use=", "-fbasic-block-sections=list=", "-fpass-plugin="),
    *("-fsanitize-coverage-allowlist=", "-fsanitize-coverage-ignorelist="),
)
_PROFILE_PATH, _PROFILE_KIND = _STEERING[0], "-fprofile-instrument-use="
_DIRECTORIES = ("-fdebug-compilation-dir=", "-fcoverage-compilation-dir=")


class Located(NamedTuple):
    arguments: list[str]
    # The files that are nowhere to be found, so that the code may differ from the build's.
    lost: list[str]


def locate(arguments: Sequence[str], spare_folders: Sequence[Path]) -> Located:
    """Makes a cc1 command independent of the folder and the machine that it runs in.

    A file is looked for where the build had it, then by its name in `spare_folders`.
    """
    kept, lost = [], []
    rest = iter(arguments)
    for argument in rest:
        name, joined, _ = argument.partition("=")
        if name in _ALREADY_APPLIED:
            if _ALREADY_APPLIED[name] and not joined:
                next(rest, None)
        elif argument.startswith(_STEERING):
            flag = next(filter(argument.startswith, _STEERING))
            path = Path(argument.removeprefix(flag))
            folders = [a.partition("=")[2] for a in arguments if a.startswith(_DIRECTORIES)]
            places = [*(folder / path for folder in folders), path]
            places += [folder / path.name for folder in spare_folders]
            if found := next(filter(os.path.isfile, places), None):
                kept.append(f"{flag}{found.absolute()}")
            else:
                lost.append(str(path))
        else:
            kept.append(argument)
    if lost and not any(argument.startswith(_PROFILE_PATH) for argument in kept):
        kept = [argument for argument in kept if not argument.startswith(_PROFILE_KIND)]
    return Located(kept, lost)
