"""What `shrink` gains in cross builds, whose programs then run under an emulator."""

import functools
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from buildbot.benchmark import projects, real_link, tables
from buildbot.benchmark.training import Plan
from buildbot.benchmark.workbench import Workbench
from compiler_opt.corpus.sample_project import SampleProject
from compiler_opt.errors import UserError
from compiler_opt.process.cancellation import ProcessFailed

_NINJA_FILE = """\
rule join
  command = cat $in > $out
build a: join build.ninja
build b: join a a | build.ninja
default b
"""
_WASI_HOST = """
const [image, ...args] = process.argv.slice(1);
const preopens = { ".": "." };
const wasi = new (require("wasi").WASI)({ version: "preview1", args: [image, ...args], preopens });
const code = new WebAssembly.Module(require("fs").readFileSync(image));
const imports = { wasi_snapshot_preview1: wasi.wasiImport };
process.exitCode = wasi.start(new WebAssembly.Instance(code, imports));
"""


def _run_firmware(bench: Workbench, image: Path) -> bytes:
    board = ["-M", "mps2-an386", "-nodefaults", "-nic", "none", "-display", "none", "-semihosting"]
    command: list[str | Path] = ["qemu-system-arm", *board, "-kernel", image]
    return bench.manager.run(command, stderr=subprocess.STDOUT)


def _run_ninja(bench: Workbench, image: Path) -> bytes:
    command: list[str | Path] = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", image]
    with bench.manager.scratch_folder() as folder:
        (folder / "build.ninja").write_text(_NINJA_FILE)
        steps = [[], [], ["-t", "query", "a"], ["-t", "clean"]]
        return b"".join(bench.manager.run([*command, *step], cwd=folder) for step in steps)


def _run_lua(bench: Workbench, image: Path) -> bytes:
    emulator = ["qemu-riscv64", "-L", "/usr/riscv64-linux-gnu"]
    return bench.manager.run([*emulator, image, "-e", projects.LUA_SCRIPT])


def _run_cmark(bench: Workbench, image: Path) -> bytes:
    """Renders the CommonMark specification in each format."""
    node = ["node", "--experimental-wasi-unstable-preview1", "-e", _WASI_HOST, str(image)]
    folder = bench.folder / "sources" / projects.CMARK_ON_WASM.name
    return b"".join(
        bench.manager.run([*node, "--to", kind, "test/spec.txt"], cwd=folder)
        for kind in ("html", "xml", "man", "latex", "commonmark")
    )


class Target(NamedTuple):
    project: SampleProject
    image: str
    check: real_link.Check
    # What Debian needs to build and run it.
    packages: str


_FOR_FIRMWARE = "libnewlib-arm-none-eabi qemu-system-arm"
TARGETS = {
    "cortex-m": Target(projects.LWIP_ON_CORTEX_M, "firmware", _run_firmware, _FOR_FIRMWARE),
    "cortex-m-lto": Target(projects.LWIP_WITH_LTO, "firmware", _run_firmware, _FOR_FIRMWARE),
    "cortex-m-c++": Target(
        projects.PUGIXML_ON_CORTEX_M,
        "firmware",
        _run_firmware,
        f"{_FOR_FIRMWARE} gcc-arm-none-eabi libstdc++-arm-none-eabi-dev",
    ),
    "aarch64": Target(
        projects.NINJA_ON_AARCH64, "ninja", _run_ninja, "libstdc++-12-dev-arm64-cross qemu-user"
    ),
    "riscv64": Target(
        projects.LUA_ON_RISC_V,
        "lua",
        _run_lua,
        "libc6-dev-riscv64-cross libgcc-12-dev-riscv64-cross qemu-user",
    ),
    "wasm32": Target(
        projects.CMARK_ON_WASM,
        "src/cmark",
        _run_cmark,
        "wasi-libc libclang-rt-{major}-dev-wasm32 nodejs",
    ),
}


def targets(bench: Workbench, plan: Plan, names: Sequence[str]) -> Iterator[str]:
    """`names` are keys of `TARGETS`. For firmware, linked size is the bytes in flash."""
    rows = []
    for name in names:
        project, image, check, packages = TARGETS[name]
        runs = {f"targets-{name}-{plan.seconds:g}s-seed{seed}": seed for seed in plan.seeds}
        try:
            measure = functools.partial(real_link.shrink_and_rebuild, bench, project, image)
            results = [bench.result(r, measure, r, plan.seconds, check, s) for r, s in runs.items()]
        except ProcessFailed as error:
            needed = packages.format(major=bench.toolchain.major)
            raise UserError(
                f"{name}: {error}\n  Check that these are installed: {needed}"
            ) from None
        rows.append([name, project.name, *real_link.cells(results)])
    title = plan.title("Cross builds: shrink, then a rebuild")
    yield tables.markdown(title, ["Target", "Project", *real_link.HEADER], rows)
