import pytest

from compiler_opt.link import image, link, mach_o, sizes
from compiler_opt.link.spec import LinkSpec, Object

CALLS = " + ".join(f"effect(x + {number})" for number in range(100))
SHARED = f"""int effect(int);
__attribute__((noinline)) inline int shared(int x) {{ return {CALLS}; }}
int NAME(int x) {{ return shared(x) + STEP; }}
int main() {{ return 0; }}
"""
WINDOWS = "x86_64-w64-windows-gnu"
APPLE = ["arm64-apple-macos11", "x86_64-apple-macos10.12", "arm64-apple-ios14"]


@pytest.fixture
def compiled(manager, toolchain, tmp_path):
    def compile_text(text, target, *flags):
        (tmp_path / "a.cc").write_text(text)
        command = [toolchain.clang, f"--target={target}", "-Oz", *flags, "-c", "a.cc"]
        manager.run(command, cwd=tmp_path)
        return (tmp_path / "a.o").read_bytes()

    return compile_text


@pytest.mark.parametrize("target", ["thumbv7em-none-eabi", "wasm32", WINDOWS, *APPLE])
def test_two_programs_link_with_one_copy_of_what_they_share(manager, toolchain, compiled, target):
    objects = {n: compiled(SHARED, target, f"-DNAME={n}", f"-DSTEP={ord(n)}") for n in "ab"}
    one = link.link(manager, toolchain, {"a": objects["a"]})
    both = link.link(manager, toolchain, objects)
    assert one.size < both.size < one.size + 200
    assert (image.module_id("a") in both.layout) == (target in [WINDOWS, *APPLE])


@pytest.mark.parametrize("target", [*APPLE, "arm64_32-apple-watchos7"])
def test_mach_o_sizes_count_code_and_data_alone(manager, toolchain, compiled, tmp_path, target):
    text = "char zeros[5000]; char some[24] = {1}; extern const char fixed[40] = {1};"
    content = compiled(text, target, "-g", "-Xclang", "-fembed-bitcode=all")
    assert sizes.measure(manager, toolchain, [tmp_path / "a.o"] * 2) == [(40, 24)] * 2
    assert mach_o.read(content).architecture == target.partition("-")[0]


def test_an_image_without_symbols_is_laid_out_by_module(manager, toolchain, compiled, tmp_path):
    (tmp_path / "bare.ld").write_text("SECTIONS { /DISCARD/ : { *(.symtab .strtab) } }")
    objects = {"a.o": compiled("int f(int x) { return x * 3; }", "thumbv7em-none-eabi")}
    spec = LinkSpec("app", str(toolchain.linker), str(tmp_path), ("-Tbare.ld", Object("a.o")))
    [size] = sizes.of_objects(manager, toolchain, objects.values())
    layout = link.link(manager, toolchain, objects, [spec]).layout
    assert layout == {image.module_id("a.o"): (0, size.total)}
