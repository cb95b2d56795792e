"""Builds small images with clang and lld, and inspects them."""

import subprocess

from compiler_opt.link import checks

CORTEX_M4 = "--target=thumbv7em-none-eabi -mcpu=cortex-m4"
TARGETS = {
    "thumb1": "--target=thumbv6m-none-eabi",
    "thumb2": CORTEX_M4,
    "a32": "--target=armv7a-none-eabi",
    "aarch64": "--target=aarch64-none-elf",
    "riscv32": "--target=riscv32-unknown-elf",
    "riscv64": "--target=riscv64-unknown-elf -mcmodel=medany",
    "x86-64": "--target=x86_64-none-elf",
    "i386": "--target=i386-none-elf",
}
# INLINED is inlined in a build with -DINLINE, and only there.
_PRELUDE = """
#define KEPT __attribute__((noinline))
#ifdef INLINE
#define INLINED __attribute__((always_inline))
#else
#define INLINED KEPT
#endif
#define USE(p) __asm__ volatile("" :: "r"(p) : "memory")
#define FRAME(n) char frame[n]; USE(frame)
"""


class ImageBuilder:
    def __init__(self, manager, toolchain, folder):
        self.manager, self.toolchain, self.folder = manager, toolchain, folder

    def compile(self, sources, flags):
        """The objects by name. `sources` is one C file's text, or texts by file name."""
        objects = {}
        for name, text in ({"a.c": sources} if isinstance(sources, str) else sources).items():
            path = self.folder / name
            path.parent.mkdir(exist_ok=True)
            path.write_text(_PRELUDE + text)
            command = [self.toolchain.clang, "-Oz", "-w", *flags.split(), "-c", path.name]
            subprocess.check_call(command, cwd=path.parent)
            objects[str(path.with_suffix(".o"))] = path.with_suffix(".o").read_bytes()
        return objects

    def inspect(self, sources, flags=CORTEX_M4, link="", script=None, **options):
        objects = self.compile(sources, flags)
        if script:
            (self.folder / "x.ld").write_text(script)
            link += " -Tx.ld"
        command = [self.toolchain.linker, "--threads=1", *objects, *link.split(), "-o", "image"]
        subprocess.check_call(command, cwd=self.folder)
        options = {"standard_link": False, "bare_metal": True, **options}
        return checks.inspect(
            self.manager, self.toolchain, [self.folder / "image"], objects, **options
        )

    def both(self, sources, flags=CORTEX_M4, *rest, **options):
        """The program with its INLINED functions called, and with them inlined."""
        return [self.inspect(sources, flags + how, *rest, **options) for how in ("", " -DINLINE")]
