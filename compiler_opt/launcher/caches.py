"""Keeps compiler caches from mixing up objects that were made under different policies.

A ccache behind the launcher is safe, because the command that it sees holds the policy's digest.
"""

import os

from compiler_opt.errors import UserError
from compiler_opt.policy import files

_CACHES = ("ccache", "sccache", "buildcache")
# These compile in a server or on another machine, where the channel's pipes do not reach.
_REMOTE = ("sccache", "distcc", "icecc", "gomacc")


def refuse_outer(folder: str) -> None:
    """Fails under a cache that started the launcher and does not hash the policy.

    When this fails ccache's preprocessing run, ccache stands aside and runs the command uncached.
    """
    cache = _outer_cache()
    if cache is None or (cache == "ccache" and _hashes_policy(folder)):
        return
    raise UserError(
        f"{cache} runs in front of the launcher, where it cannot tell one policy from another.\n"
        f"  Put the launcher first, and not in CCACHE_PREFIX: "
        f"compiler-opt-cc --policy_path={folder} ccache clang ..."
    )


def refuse_remote(wrappers: list[str]) -> None:
    for wrapper in map(os.path.basename, wrappers):
        if wrapper in _REMOTE:
            raise UserError(
                f"{wrapper} compiles in another process, which the policy cannot reach.\n"
                "  Remove it from the command, or use ccache."
            )


def is_ccache(program: str) -> bool:
    """Whether `program` is ccache, also under a compiler's name."""
    return os.path.basename(os.path.realpath(program)) == "ccache"


def _outer_cache() -> str | None:
    process = os.getppid()
    try:
        while process > 1:
            program = os.path.basename(os.readlink(f"/proc/{process}/exe"))
            if program in _CACHES:
                return program
            with open(f"/proc/{process}/stat", "rb") as status:
                process = int(status.read().rpartition(b")")[2].split()[1])
    except OSError:
        pass  # Another user's process, such as sudo or sshd, is above the build.
    return None


def _hashes_policy(folder: str) -> bool:
    hashed = set(map(os.path.realpath, os.environ.get("CCACHE_EXTRAFILES", "").split(":")))
    paths = (f"{folder}/{name}" for name in (files.MODEL, files.OUTPUT_SPEC, files.EXCEPTIONS))
    return all(os.path.realpath(path) in hashed for path in paths if os.path.exists(path))
