import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from compiler_opt.clang import channel, ir_dump

SOURCE = r"""
struct S { S(); ~S(); } global;
int labelled(int) asm("odd name(\"é\")");
int labelled(int x) { return x; }
__attribute__((section(".ram"))) static int inlined_away(int x) { return x + 1; }
__attribute__((optnone)) int unoptimized() { return inlined_away(1); }
int user(int x) { return inlined_away(x); }
#pragma clang section text=".text.startup"
extern "C" void reset() {}
"""


@pytest.mark.parametrize("clang", ["clang-19", "clang-22"])
@pytest.mark.parametrize(("level", "found"), [("-Oz", "-Oz"), ("-Os", "-Os"), ("-O3", "-O2")])
def test_tells_what_a_module_holds_before_inlining(tmp_path, clang, level, found):
    (tmp_path / "a b.cc").write_text(SOURCE)
    flags = [level, "-g", "-fsanitize=address", "--target=aarch64-linux-gnu"]
    dump = channel.mllvm(ir_dump.options("dump"))
    subprocess.run([clang, *flags, *dump, "-c", "a b.cc"], cwd=tmp_path, check=True)
    [module] = ir_dump.take(str(tmp_path / "dump"))
    assert (module.source, module.target) == ("a b.cc", "aarch64-unknown-linux-gnu")
    assert module.level == found and module.clang.startswith(f"{clang[-2:]}.")
    assert sorted(module.placed) == ["_ZL12inlined_awayi", "reset"]
    assert {'odd name("é")', "_Z4useri"} < set(module.functions)
    assert not module.has_profile and not module.has_type_tests
    assert ir_dump.take(str(tmp_path / "dump")) == []


@given(st.text('a\\"( @é', min_size=1))
def test_reads_any_quoted_name(name):
    escaped = "".join(
        f"\\{b:02X}" if b in b'"' or b > 127 else chr(b)
        for b in name.encode().replace(b"\\", b"\\\\")
    )
    text = f'\ndefine void @"{escaped}"() #0 section "s" {{\n}}\nattributes #0 = {{ minsize }}\n'
    module = ir_dump.ModuleInfo(text.encode())
    assert (module.placed, module.level) == ([name], "-Oz")
