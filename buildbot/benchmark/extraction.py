"""`extract_ir` beside the one of the mlgo-utils package, on objects with embedded bitcode."""

import math
import statistics
import time
from collections.abc import Iterator
from pathlib import Path

from buildbot.benchmark import tables
from buildbot.benchmark.workbench import Workbench
from compiler_opt.clang import tools
from compiler_opt.corpus.sample_project import COMPILE_FLAGS

_PROJECT = "protobuf"
_REPEATS = 5


def extraction(bench: Workbench, theirs: Path) -> Iterator[str]:
    seconds = bench.result("extraction", _measure, bench, theirs)
    cells = [seconds["ours"], seconds["theirs"], seconds["theirs"] / seconds["ours"]]
    row = [_PROJECT, *(f"{cell:.2f}" for cell in cells)]
    yield tables.markdown(
        "extract_ir", ["Project", "Ours, s", "mlgo-utils, s", "Times as fast"], [row]
    )


def _measure(bench: Workbench, theirs: Path) -> dict[str, float]:
    build = bench.fresh("builds", "embedded")
    flags = f"-DCMAKE_CXX_FLAGS={COMPILE_FLAGS} -Xclang -fembed-bitcode=all"
    database = bench.configure(_PROJECT, build, [flags])
    bench.timed_build(_PROJECT, build)
    objcopy = tools.find("llvm-objcopy", beside=bench.toolchain.clang)
    shared = [
        f"--input={database}",
        f"--llvm_objcopy_path={objcopy}",
        f"--num_workers={bench.cores}",
    ]
    programs = {"ours": bench.command("extract_ir"), "theirs": [str(theirs)]}
    seconds: dict[str, list[float]] = {side: [] for side in programs}
    for side in [*programs] * _REPEATS:
        output = f"--output_dir={bench.fresh('corpora', f'extracted-{side}')}"
        started = time.monotonic()
        bench.manager.run([*programs[side], *shared, output], math.inf)
        seconds[side].append(time.monotonic() - started)
    return {side: statistics.median(times) for side, times in seconds.items()}
