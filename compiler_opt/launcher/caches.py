"""Compiler caches and other wrappers that the launcher starts.

A ccache behind the launcher is safe, because the command that it sees holds the policy's digest.
"""

import os

from compiler_opt.clang import channel
from compiler_opt.errors import UserError

# These compile in a server or on another machine, where the channel's pipes do not reach.
_REMOTE = ("sccache", "distcc", "icecc", "gomacc")


def refuse_remote(wrappers: list[str]) -> None:
    for wrapper in map(os.path.basename, wrappers):
        if wrapper in _REMOTE:
            raise UserError(
                f"{wrapper} compiles in another process, which the policy cannot reach.\n"
                "  Remove it from the command, or use ccache."
            )


def store_only_checked(channel_base: str) -> dict[str, str]:
    """The environment in which ccache stores an object only once the launcher has seen its module.

    Without a question to ask, clang does not wait for the launcher. Its object would be in the
    cache even if the module turned out to be one that must get no choices.
    """
    with open(script := f"{channel_base}.sh", "w") as file:
        file.write(
            f'"$@" && echo {channel.SYNC} >{channel_base}.out && read _ <{channel_base}.in\n'
        )
    return {"CCACHE_PREFIX": f"/bin/sh {script} {os.environ.get('CCACHE_PREFIX', '')}"}


def is_ccache(program: str) -> bool:
    """Whether `program` is ccache, also under a compiler's name."""
    return os.path.basename(os.path.realpath(program)) == "ccache"
