import pytest

from compiler_opt.link import image
from compiler_opt.link.image import symbol_id

# The first two have a run of instructions in common, in the middle or at the end.
SOURCE = r"""
#define RUN p[0] = x; p[3] = y; p[1] = x; p[7] = y; p[2] = x; p[9] = y; p[4] = x; p[5] = y; \
  p[6] = x; p[11] = y; p[8] = x; p[13] = y; p[10] = x; p[15] = y; p[12] = x; p[14] = y;
int left(volatile int *p, int x, int y) { p[20] = y; RUN return END(21); }
int right(volatile int *p, int x, int y) { p[22] = x; RUN return END(23); }
int other(int x) { return x * 77; }
"""


@pytest.mark.parametrize("ending", ["p[n]", "0"])
@pytest.mark.parametrize(
    ("target", "link_flag"),
    [
        ("thumbv7em-none-eabi", "-Ttext=0x8000000"),
        ("armv7a-none-eabi", "-static"),
        ("aarch64-linux-gnu", "-Ttext=0xffff000000000000"),
        ("aarch64-linux-gnu", "--shuffle-sections=.text*=-1"),
        ("riscv64-linux-gnu", "--relax"),
        ("riscv64-linux-gnu", "--no-relax"),
        ("riscv32-unknown-elf", "--shuffle-sections=.text*=-1"),
        ("thumbv7em-none-eabi", "--shuffle-sections=.text*=-1"),
    ],
)
def test_callers_share_the_bytes(manager, toolchain, tmp_path, target, link_flag, ending):
    (tmp_path / "a.c").write_text(SOURCE)
    flags = [f"--target={target}", "-Oz", "-ffunction-sections", f"-DEND(n)={ending}"]
    flags += ["-mllvm", "-enable-machine-outliner", "-fno-asynchronous-unwind-tables"]
    manager.run([toolchain.clang, *flags, "-c", "a.c"], cwd=tmp_path)
    (tmp_path / "bare.ld").write_text("SECTIONS { /DISCARD/ : { *(.ARM.exidx* .eh_frame) } }")
    manager.run([toolchain.linker, link_flag, "-Tbare.ld", "a.o", "-oimage"], cwd=tmp_path)
    table = manager.run([toolchain.llvm_nm, "--print-size", tmp_path / "image"])
    code = {row[3]: int(row[1], 16) for row in map(bytes.split, table.splitlines())}

    layout = image.read_layout(manager, toolchain, tmp_path / "image")

    extra = {name: layout[symbol_id(name)].size - code[name] for name in (b"left", b"right")}
    assert extra[b"left"] == extra[b"right"] == code[b"OUTLINED_FUNCTION_0"] / 2
    assert layout[symbol_id(b"other")].size == code[b"other"] and len(layout) == 3
