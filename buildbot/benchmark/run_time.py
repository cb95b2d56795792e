"""How long the rebuilt programs take on work that only computes, against the plain ones."""

import statistics
import time
from collections.abc import Callable
from pathlib import Path

from buildbot.benchmark.projects import LUA_SCRIPT
from buildbot.benchmark.workbench import Workbench
from compiler_opt.errors import UserError
from compiler_opt.process.cancellation import Command

_RUNS = 21
_NINJA_STEPS = 40_000
# Compresses a file at six levels, and expands it again.
_ZSTD_USER = """#include <stdio.h>
#include <string.h>
#include "zstd.h"
char text[1 << 22], packed[1 << 23], back[1 << 22];
int main(int count, char **words) {
  size_t size = fread(text, 1, sizeof text, fopen(words[1], "rb")), total = 0;
  for (int level = 1; level < 12; level += 2) {
    size_t made = ZSTD_compress(packed, sizeof packed, text, size, level);
    if (ZSTD_decompress(back, size, packed, made) != size || memcmp(text, back, size)) return 1;
    total += made;
  }
  printf("%zu\\n", total);
}
"""


def _lua(bench: Workbench, build: Path) -> Command:
    return [build / "lua", "-e", LUA_SCRIPT]


def _ninja(bench: Workbench, build: Path) -> Command:
    """Reads a large build file, and expands each command."""
    steps = (f"build o{n}: cc s/{n % 97}/../{n}.c | o{n // 2}.h\n" for n in range(_NINJA_STEPS))
    (build / "large.ninja").write_text(f"rule cc\n  command = cc $in -o $out\n{''.join(steps)}")
    return [build / "ninja", "-f", build / "large.ninja", "-t", "commands"]


def _zstd(bench: Workbench, build: Path) -> Command:
    """Compresses its own sources."""
    sources, library = bench.source("zstd") / "lib", build / "lib"
    (build / "text").write_bytes(b"".join(map(Path.read_bytes, sorted(sources.rglob("*.[ch]")))))
    (build / "user.c").write_text(_ZSTD_USER)
    flags = [f"-I{sources}", f"-L{library}", f"-Wl,-rpath,{library}", "-lzstd", "-o", "user"]
    bench.manager.run([bench.toolchain.clang, "user.c", *flags], cwd=build)
    return [build / "user", build / "text"]


WORKLOADS: dict[str, Callable[[Workbench, Path], Command]] = {
    "lua": _lua,
    "ninja": _ninja,
    "zstd": _zstd,
}


def ratio(bench: Workbench, name: str, plain: Path, shrunk: Path) -> float:
    """Of two build folders. Raises unless both programs succeed and print the same."""
    commands = [WORKLOADS[name](bench, build) for build in (plain, shrunk)]
    seconds: tuple[list[float], list[float]] = ([], [])
    printed = set()
    for _ in range(_RUNS):
        for command, times in zip(commands, seconds, strict=True):
            started = time.monotonic()
            printed.add(bench.manager.run(command))
            times.append(time.monotonic() - started)
    if len(printed) > 1:
        raise UserError(f"{commands[0][0]} and {commands[1][0]} print different results")
    # Not the minimum: one unusually short run would decide the ratio.
    return statistics.median(seconds[1]) / statistics.median(seconds[0])
