import pytest

from compiler_opt.link import link
from compiler_opt.link.image import symbol_id

JUMPS = "".join(f"case {n}: return effect(x * {n + 3}) + {n};" for n in range(40))
VALUES = "".join(f"case {n}: return {n**3 * 99991};" for n in range(20))
SOURCE = f"""int effect(int);
int jumps(int x) {{ switch (x) {{ {JUMPS} }} return 0; }}
int values(int x) {{ switch (x) {{ {VALUES} }} return 0; }}
"""


@pytest.mark.parametrize("target", ["x86_64-linux-gnu", "riscv64-linux-gnu"])
@pytest.mark.parametrize("code", ["-fPIC", "-fno-pic"])
def test_a_functions_size_includes_its_tables(manager, toolchain, tmp_path, target, code):
    (tmp_path / "a.c").write_text(SOURCE)
    flags = [f"--target={target}", code, "-Oz", "-ffunction-sections", "-fdata-sections"]
    manager.run([toolchain.clang, *flags, "-c", "a.c"], cwd=tmp_path)
    linked = link.link(manager, toolchain, {"a.o": (tmp_path / "a.o").read_bytes()})
    assert linked.layout[symbol_id(b"values")].size > 4 * 20
    # The rest is the unwind tables' headers.
    assert 0 <= linked.size - sum(each.size for each in linked.layout.values()) <= 48
