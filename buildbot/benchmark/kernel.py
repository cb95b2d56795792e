"""Builds a tinyconfig Linux kernel with and without the bundled policy, and boots both."""

import math
import os
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from buildbot.benchmark import tables
from buildbot.benchmark.workbench import Workbench
from compiler_opt.corpus.sample_project import SampleProject
from compiler_opt.link import sizes

# Debian 12 keeps only its latest 6.1 release.
_LINUX = SampleProject("linux", "linux", ())
# Beyond tinyconfig: x86-64, so that objtool runs, with all its checks; a console; and an init.
_ENABLED = (
    *("64BIT", "UNWINDER_ORC", "PRINTK", "TTY", "SERIAL_8250", "SERIAL_8250_CONSOLE"),
    *("BLK_DEV_INITRD", "BINFMT_ELF"),
)
_GREETING = "init is running"
_INIT = f"""
void _start(void) {{
  long call = 1;
  __asm__ volatile("syscall" : "+a"(call) : "D"(1), "S"("{_GREETING}\\n"), "d"(16) : "rcx", "r11");
  for (volatile int wait = 0; wait < 50000000; ++wait) {{}}
  __builtin_trap();
}}
"""
_BOOT_SECONDS = 120


def kernel(bench: Workbench) -> Iterator[str]:
    launcher = bench.command("compiler-opt-cc")[0]
    rows = []
    for label, compiler in (("plain", "clang"), ("bundled", f"{launcher} clang")):
        found = bench.result(f"kernel-{label}", _measure, bench, label, compiler)
        counts = (f"{found[key]:,}" for key in ("bytes", "warnings"))
        rows.append([label, found["version"], *counts, "yes" if found["boots"] else "no"])
    header = ["Build", "Linux", "vmlinux", "Warnings from modpost and objtool", "Starts init"]
    yield tables.markdown("A tinyconfig kernel for x86-64, with LLVM=1", header, rows)


def _measure(bench: Workbench, label: str, compiler: str) -> dict[str, Any]:
    source, build = bench.folder / "sources" / "linux", bench.fresh("builds", f"linux-{label}")
    _LINUX.fetch(bench.manager, source)
    path = {"PATH": f"{bench.toolchain.clang.resolve().parent}:{os.environ['PATH']}"}
    make = ["make", "-s", f"-j{bench.cores}", f"O={build}", "LLVM=1", f"CC={compiler}"]

    def run(*command: str | Path) -> str:
        log = {"stderr": subprocess.STDOUT}
        return os.fsdecode(bench.manager.run(command, math.inf, cwd=source, env=path, **log))

    run(*make, "tinyconfig")
    switches = (word for name in _ENABLED for word in ("--enable", name))
    run("scripts/config", "--file", build / ".config", "-d", "UNWINDER_GUESS", *switches)
    run(*make, "olddefconfig")
    (build / "make.log").write_text(said := run(*make, "bzImage"))
    return {
        "version": run(*make, "kernelversion").split()[-1],
        "bytes": sizes.measure(bench.manager, bench.toolchain, [build / "vmlinux"])[0].total,
        "warnings": len(re.findall(r"warning: (?:objtool|modpost)", said, re.IGNORECASE)),
        "boots": _boots(bench, build),
    }


def _boots(bench: Workbench, build: Path) -> bool:
    """Init ends with a trap. The kernel then panics and restarts, which ends qemu."""
    with bench.manager.scratch_folder() as folder:
        (folder / "init.c").write_text(_INIT)
        script = f"{bench.toolchain.clang} -static -nostdlib init.c -o init"
        bench.manager.run(["sh", "-ec", f"{script}; echo init | cpio -oH newc > rd"], cwd=folder)
        qemu = ["qemu-system-x86_64", "-nographic", "-no-reboot", "-nic", "none", "-initrd", "rd"]
        qemu += ["-kernel", f"{build}/arch/x86/boot/bzImage", "-append", "console=ttyS0 panic=-1"]
        return _GREETING.encode() in bench.manager.run(qemu, _BOOT_SECONDS, cwd=folder)
