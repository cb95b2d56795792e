import random

import pytest

from compiler_opt.link.elf.functions import Name
from compiler_opt.testing.images import CORTEX_M4, TARGETS, ImageBuilder

# Without -mno-red-zone and pushes of arguments, clang's figure is the whole frame on x86 too.
EXACT = "-fstack-usage -mno-red-zone -mllvm -no-x86-call-frame-opt -mno-outline"
VARIANTS = {
    **TARGETS,
    "thumb1 without constants": "--target=thumbv8m.base-none-eabi -mexecute-only",
    "thumb2 with floats": "--target=thumbv7em-none-eabihf -mcpu=cortex-m4 -O2",
    "riscv32 with save-restore": "--target=riscv32-unknown-elf -msave-restore",
    "riscv32 with push": "--target=riscv32-unknown-elf -march=rv32imac_zcmp_zba",
    "i386 with PIC": "--target=i386-none-elf -fPIC",
}
LENIENT = "-e0 --unresolved-symbols=ignore-all --noinhibit-exec --no-warnings"


@pytest.fixture
def builder(manager, toolchain, tmp_path):
    return ImageBuilder(manager, toolchain, tmp_path)


def nodes(inspection):
    graph = inspection.images[0].depths.nodes
    return {symbol.decode(): node for node in graph for symbol in node.symbols}


def calls(inspection, caller):
    graph = inspection.images[0].depths.nodes
    return [(graph[to].symbols[0].decode(), held) for to, held in nodes(inspection)[caller].calls]


def random_functions(seed):
    chance = random.Random(seed)
    bodies = [
        "return leaf(x) + y;",
        "if (x) return 1; return leaf(y) * leaf(x) + leaf(y + 1);",
        "for (int i = 0; i < x; i++) y += leaf(i) * leaf(y); return y;",
        "if (y == 3) stop(); return leaf(x + y);",
        "float f = *(volatile float *)64; return leaf(x) + f * leaf(y);",
        "switch (x) {"
        + "".join(f"case {n}: y ^= leaf(y * {n + 3}) << {n}; break;" for n in range(9))
        + "} return y;",
    ]
    text = "KEPT int leaf(int x) { USE(x); return *(volatile int *)64; } _Noreturn void stop(void);"
    for number in range(24):
        frame = f"FRAME({int(2 ** chance.uniform(0, 21))});" * (number % 4 > 0)
        text += f"\nint f{number}(int x, int y) {{ {frame} {bodies[number % len(bodies)]} }}"
    return text


@pytest.mark.parametrize("variant", VARIANTS)
def test_frames_equal_clangs(builder, tmp_path, variant):
    flags = f"{VARIANTS[variant]} {EXACT}"
    found = nodes(builder.inspect(random_functions(variant), flags, LENIENT))

    return_address = {"x86-64": 8, "i386": 4}.get(variant.split()[0], 0)
    rows = [row.split("\t") for row in (tmp_path / "a.su").read_text().splitlines()]
    assert len(rows) == 25
    for place, size, _ in rows:
        node = found[name := place.rpartition(":")[2]]
        assert node.frame - int(size) in (0, return_address), name
        assert not node.is_dynamic and (node.calls or name == "leaf")
        assert all(0 <= held <= node.frame for _, held in node.calls)


KINDS = """
KEPT void leaf(void) { FRAME(40); }
void tail(void) { leaf(); }
void call(void) { FRAME(64); leaf(); USE(0); }
void thrice(void) { leaf(); leaf(); leaf(); leaf(); USE(0); }
void variable(int n) { FRAME(n); leaf(); USE(0); }
void aligned(void) { _Alignas(256) FRAME(256); leaf(); USE(0); }
KEPT void callback(void) { FRAME(8); }
KEPT void stored(void) { FRAME(16); }
void (*const table[])(void) = {stored};
void start(void) { USE(callback); callback(); stored(); USE(0); }
"""


@pytest.mark.parametrize("target", TARGETS)
def test_kinds_of_call_frame_and_entry_point(builder, target):
    inspection = builder.inspect(KINDS, TARGETS[target], "-e start")

    found = nodes(inspection)
    # Thumb-1 has no tail calls. The others' frames are gone by then.
    assert calls(inspection, "tail") == [("leaf", 8 if target == "thumb1" else 0)]
    assert calls(inspection, "call") == [("leaf", found["call"].frame)]
    assert calls(inspection, "thrice") == [("leaf", found["thrice"].frame)] * 4
    assert [name for name, node in found.items() if node.is_dynamic] == ["variable"]
    assert 512 <= calls(inspection, "aligned")[0][1] <= 800
    assert 40 <= found["leaf"].frame <= 56
    assert [name for name, node in found.items() if not node.is_entry] == ["leaf"]


@pytest.mark.parametrize("target", ["thumb2", "aarch64", "riscv32"])
def test_outlined_code_counts_as_its_callers(builder, target):
    run = "p[0] = x; p[3] = y; p[1] = x; p[7] = y; p[2] = x; p[9] = y; p[4] = x; leaf(1, 2, 3);"
    source = "KEPT void leaf(int a, int b, int c) { FRAME(40); USE(a + b + c); }"
    for n in range(4):
        source += f"void f{n}(volatile int *p, int x, int y) {{ p[{n + 20}] = y; {run} p[{n}]; }}"
    flags = f"{TARGETS[target]} -fno-unwind-tables -fomit-frame-pointer"

    outlined = builder.inspect(source, flags, "-e0")
    assert b"OUTLINED_FUNCTION_0" in (builder.folder / "image").read_bytes()
    whole = builder.inspect(source, f"{flags} -mno-outline", "-e0")

    assert nodes(outlined).keys() == nodes(whole).keys()
    assert calls(outlined, "f2") == calls(whole, "f2") == [("leaf", nodes(whole)["f2"].frame)]


def test_risc_v_routines_that_make_the_frame(builder):
    sources = {
        "a.c": "KEPT int g(int x) { USE(x); return *(volatile int *)64; }"
        "int f(int a, int b, int c, int d, int e) { return g(a) * g(b) * g(c) * g(d) * g(e) * a; }",
        "save.S": "".join(
            f".globl __riscv_{way}_{n}\n__riscv_{way}_{n}: ret\n"
            for way in ("save", "restore")
            for n in range(13)
        ),
    }
    inspection = builder.inspect(sources, f"{TARGETS['riscv32']} -msave-restore", "-e f")
    assert calls(inspection, "f") == [("g", 32)] * 5


def test_start_up_code_in_assembly(builder):
    sources = {
        "start.S": ".syntax unified\n.globl _start\n_start: ldr r0, =0x20008000\n mov sp, r0\n"
        "next: push {r0-r3}\n cmp r0, #0\n it eq\n popeq {r0-r2, pc}\n bl main\n b .",
        "a.c": "int main(void) { FRAME(64); return 0; }",
    }
    depths = builder.inspect(sources, CORTEX_M4).images[0].depths
    start, main = (depths.depth(depths.index[Name(name)]) for name in (b"_start", b"main"))
    assert start == (16 + main.bytes, None, False) and main.bytes >= 64


@pytest.mark.parametrize("target", ["thumb2", "a32", "aarch64", "riscv32"])
def test_a_tail_call_to_the_next_function_or_to_an_undefined_one(builder, target):
    source = """void nobody(void); KEPT void deep(void);
      void lost(void) { nobody(); } void real(void) { deep(); } void deep(void) { FRAME(200); }"""
    inspection = builder.inspect(source, TARGETS[target], LENIENT)
    assert (calls(inspection, "lost"), calls(inspection, "real")) == ([], [("deep", 0)])
