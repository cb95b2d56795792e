"""A compiler cache that starts the launcher must tell policies apart, and compilers too."""

import os

from compiler_opt.clang.driver_command import DriverCommand
from compiler_opt.errors import UserError
from compiler_opt.launcher.ancestors import ancestors
from compiler_opt.policy.directory import PolicyDirectory

_CACHES = ("ccache", "sccache", "buildcache")


def check(folder: str, words: list[str], command: DriverCommand) -> int | None:
    """Fails under a cache that would store the object blindly. An exit status if the command ran.

    When this fails ccache's preprocessing run, ccache stands aside and runs the command uncached.
    """
    process, cache = next((each for each in ancestors() if each[1] in _CACHES), (0, ""))
    if not cache:
        return None
    if cache == "ccache" and _hashes_policy(folder):
        if _was_given(process, command.compiler):
            return None
        if _always_preprocesses(process):
            return _preprocess(words, command) if "-E" in command.arguments else None
    flag = "" if PolicyDirectory(folder).is_bundled else f" --policy_path={folder}"
    raise UserError(
        f"{cache} runs in front of the launcher, where it cannot tell one policy or compiler from "
        "another.\n  Put the launcher first, and not in CCACHE_PREFIX: "
        f"compiler-opt-cc{flag} ccache clang ..."
    )


def _hashes_policy(folder: str) -> bool:
    hashed = set(map(os.path.realpath, os.environ.get("CCACHE_EXTRAFILES", "").split(":")))
    return PolicyDirectory(folder).is_covered_by(hashed)


def _arguments_of(process: int) -> list[str]:
    with open(f"/proc/{process}/cmdline", "rb") as file:
        return os.fsdecode(file.read()).split("\0")


def _was_given(ccache: int, compiler: str) -> bool:
    """Whether that process knows `compiler` itself, and so notices when it is upgraded."""
    names = (os.path.basename(word) for word in _arguments_of(ccache) if "=" not in word)
    return next(name for name in names if name != "ccache") == os.path.basename(compiler)


def _always_preprocesses(ccache: int) -> bool:
    from compiler_opt.launcher import attempt

    query = [os.readlink(f"/proc/{ccache}/exe"), "--get-config=depend_mode"]
    is_off = attempt.run(query, capture_all=True).printed.strip() == b"false"
    return is_off and "depend_mode=true" not in _arguments_of(ccache)


def _preprocess(words: list[str], command: DriverCommand) -> int:
    """Ccache takes the launcher for the compiler, so the output that it hashes names the real one.

    That name is given as a header's. Ccache cannot find it, and so leaves its direct mode, in
    which a hit would not start the launcher at all.
    """
    from compiler_opt.launcher import attempt, compiler, messages

    if status := attempt.run(words).show():
        return status
    marker = f'\n# 1 "/dev/null/{compiler.identity(compiler.locate(command))}"\n'.encode()
    if command.named_output in (None, "-"):
        messages.write(1, marker)
    else:
        with open(command.named_output or "", "ab") as file:
            file.write(marker)
    return 0
