"""`shrink` on projects with their own Makefiles, then a rebuild, and a boot or `make check`."""

import dataclasses
import json
import math
import os
import shlex
import shutil
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from buildbot.benchmark import real_link, tables
from buildbot.benchmark.workbench import Workbench
from compiler_opt.corpus.sample_project import SampleProject
from compiler_opt.errors import UserError
from compiler_opt.link import sizes
from compiler_opt.process.cancellation import ProcessFailed

_BOOT_SECONDS = 60
_GREETING = "The normal world runs"
# What Trusted Firmware starts last. It writes to the serial port of qemu's virt machine.
_NORMAL_WORLD = f"""
    adr x0, 3f
    mov x1, #0x9000000
1:  ldrb w2, [x0], #1
2:  cbz w2, 2b
    strb w2, [x1]
    b 1b
3:  .asciz "{_GREETING}\\n"
"""


@dataclasses.dataclass(frozen=True)
class RealBuild:
    package: str
    images: tuple[str, ...]
    check: Callable[[Workbench, Path], bool]
    make_arguments: tuple[str, ...] = ()
    """`shrink` is not told these."""
    configure: str = ""
    clean: str = "rm -r build"


def _boots(bench: Workbench, folder: Path, command: str, expected: str) -> bool:
    """Whether the machine prints `expected`. Firmware never exits, so qemu is stopped."""
    words = [*command.split(), "-display", "none", "-serial", "stdio", "-nic", "none"]
    if not shutil.which(words[0]):
        raise UserError(f"{words[0]} is not on PATH. Install qemu-system-arm and qemu-system-misc.")
    seen = False
    try:
        with bench.manager.start(words, _BOOT_SECONDS, cwd=folder, stdout=subprocess.PIPE) as qemu:
            assert qemu.stdout
            seen = any(expected.encode() in line for line in qemu.stdout)
            qemu.kill()
    except ProcessFailed:
        pass
    return seen


def _opensbi_boots(bench: Workbench, folder: Path) -> bool:
    command = "qemu-system-riscv64 -M virt -bios build/platform/generic/firmware/fw_payload.bin"
    return _boots(bench, folder, command, "Test payload running")


def _trusted_firmware_boots(bench: Workbench, folder: Path) -> bool:
    """BL1 loads BL2 by semihosting, which loads BL31 and the normal world's BL33."""
    with bench.manager.scratch_folder() as images:
        for name in ("bl1.bin", "bl2.bin", "bl31.bin"):
            shutil.copy(folder / "build/qemu/release" / name, images)
        (images / "bl33.s").write_text(_NORMAL_WORLD)
        assemble = [str(bench.toolchain.clang), "--target=aarch64-elf", "-c", "bl33.s"]
        link = [str(bench.toolchain.linker), "--oformat=binary", "bl33.o", "-o", "bl33.bin"]
        for step in (assemble, link):
            bench.manager.run(step, cwd=images)
        command = (
            "qemu-system-aarch64 -M virt,secure=on -cpu cortex-a57 -m 1024 -bios bl1.bin "
            "-semihosting-config enable=on,target=native"
        )
        return _boots(bench, images, command, _GREETING)


def _u_boot_boots(bench: Workbench, folder: Path) -> bool:
    return _boots(bench, folder, "qemu-system-arm -M virt -bios u-boot.bin", "Hit any key")


def _environment(bench: Workbench) -> dict[str, str]:
    """The Makefiles call clang and the LLVM tools by their plain names."""
    folders = [str(bench.toolchain.clang.resolve().parent), *os.get_exec_path()]
    return {"PATH": os.pathsep.join(folders), "MAKEFLAGS": f"-j{bench.cores}"}


def _passes_make_check(bench: Workbench, folder: Path) -> bool:
    command = ["make", "check"]
    try:
        printed = bench.manager.run(command, math.inf, cwd=folder, env=_environment(bench))
    except ProcessFailed:
        return False
    return b"PASS: " in printed


_PROJECTS = {
    "opensbi": RealBuild(
        "opensbi=1.1-2",
        tuple(
            f"build/platform/generic/firmware/fw_{n}.elf" for n in ("dynamic", "jump", "payload")
        ),
        _opensbi_boots,
        # Its Makefile says -O2.
        ("LLVM=1", "PLATFORM=generic", "platform-cflags-y=-Oz"),
    ),
    "trusted-firmware": RealBuild(
        "arm-trusted-firmware=2.8.0+dfsg-1",
        tuple(f"build/qemu/release/{name}/{name}.elf" for name in ("bl1", "bl2", "bl31")),
        _trusted_firmware_boots,
        # E=0 turns off -Werror, since clang has gained warnings since this release.
        ("PLAT=qemu", "CC=clang", "E=0"),
    ),
    "u-boot": RealBuild(
        "u-boot=2023.01+dfsg-2+deb12u3",
        ("u-boot",),
        _u_boot_boots,
        ("CC=clang -target arm-linux-gnueabi", "CROSS_COMPILE=arm-linux-gnueabi-"),
        # Clang's assembler refuses two lines of this release, and its examples do not link.
        "sed -i /--debug-prefix-map/d Makefile"
        " && sed -i '/weak.*relocate_vectors/d' arch/arm/lib/relocate.S"
        " && echo CONFIG_EXAMPLES=n >> configs/qemu_arm_defconfig && make qemu_arm_defconfig",
        clean="make clean",
    ),
    "libyaml": RealBuild(
        "libyaml=0.2.5-1",
        ("src/.libs/libyaml-0.so.2.0.9",),
        _passes_make_check,
        configure="autoreconf -fi && ./configure CC=clang CFLAGS=-Oz",
    ),
}
BUILDS = tuple(_PROJECTS)


def real_builds(bench: Workbench, seconds: float, names: Sequence[str]) -> Iterator[str]:
    rows = []
    for name in names:
        run = f"real-{name}-{seconds:g}s"
        rows.append(
            [name, *real_link.cells([bench.result(run, _measure, bench, name, run, seconds)])]
        )
    title = f"Projects with their own Makefiles: shrink --time_budget={seconds:g}s, then a rebuild"
    header = ["Project", "Plain", *real_link.HEADER[1:-1], "Boots, or passes make check"]
    yield tables.markdown(title, header, rows)


def _measure(bench: Workbench, name: str, run: str, seconds: float) -> dict[str, Any]:
    started = time.monotonic()
    project = _PROJECTS[name]
    source, folder = bench.folder / "sources" / name, bench.fresh("builds", run)
    SampleProject(name, project.package, ()).fetch(bench.manager, source)
    shutil.copytree(source, folder, symlinks=True)

    def shell(script: str) -> None:
        bench.manager.run(["sh", "-c", script], math.inf, cwd=folder, env=_environment(bench))

    def size() -> int:
        images = [folder / image for image in project.images]
        return sum(each.total for each in sizes.measure(bench.manager, bench.toolchain, images))

    arguments = shlex.join(project.make_arguments)
    shell(f"{project.configure or 'true'} && bear -- make {arguments}")
    plain = size()
    # Before the long run, so that a missing emulator costs no time.
    if not project.check(bench, folder):
        raise UserError(f"the plain build in {folder} fails its own check. Try another clang.")

    output = bench.fresh("runs", run)
    flags = [f"--input={folder}", f"--output_dir={output}", f"--time_budget={seconds}"]
    shell(shlex.join(bench.command("compiler-opt", "shrink", *flags, *bench.compiling_flags())))
    report = json.loads((output / "report.json").read_bytes())
    if (measured := report["baseline"]["linked_bytes"]) != plain:
        raise UserError(
            f"the images in {folder} have {plain:,} bytes, but shrink measured {measured:,}. "
            f"See which link it used in {output / 'report.html'}."
        )

    # The very line that shrink prints. Of two values for CC, make takes the last.
    line = report["build_lines"]["Make"]
    if report["rebuild"]:
        shell(f"{line} && {report['rebuild']}")
    else:
        shell(project.clean)
        shell(f"make {arguments} {line.removeprefix('make ')}")
    return {
        "plain": plain,
        "rebuilt": size(),
        "predicted": report["policy"]["linked_bytes"],
        "saved_by_kind": report["saved_by_kind"],
        "runs_alike": project.check(bench, folder),
        "seconds": round(time.monotonic() - started),
    }
