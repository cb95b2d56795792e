import pytest
from elftools.elf.elffile import ELFFile

from compiler_opt.link import image
from compiler_opt.link.image import Placement, symbol_id

SOURCE = """
extern "C" {
int effect(int);
struct Guard { ~Guard(); };
int plain(int x) { return effect(x) * effect(x + 1) + 3; }
int guarded(int x) { Guard guard; return effect(x) + 1; }
int catches(int x) { try { return effect(x); } catch (int y) { return effect(y) + 2; } }
}
"""
FUNCTIONS = ("plain", "guarded", "catches")
UNWIND_SECTIONS = (".eh_frame", ".eh_frame_hdr", ".gcc_except_table", ".ARM.exidx", ".ARM.extab")
X86 = "x86_64-linux-gnu"


@pytest.mark.parametrize(
    ("target", "code", "flags"),
    [
        (X86, "-fno-pic", ["-static", "--eh-frame-hdr"]),
        (X86, "-fPIE", ["-pie", "--eh-frame-hdr"]),
        (X86, "-fPIC", ["-shared"]),
        ("i686-linux-gnu", "-fPIC", ["-shared"]),
        ("aarch64-linux-gnu", "-fPIC", ["-shared", "--eh-frame-hdr"]),
        ("aarch64_be-linux-gnu", "-fno-pic", ["-static"]),
        ("riscv64-linux-gnu", "-fPIC", ["-shared"]),
        ("riscv32-unknown-elf", "-fno-pic", ["-static"]),
        ("thumbv7em-none-eabi", "-fno-pic", ["-static"]),
        ("armv7a-linux-gnueabihf", "-fPIC", ["-shared"]),
    ],
)
def test_functions_get_their_unwind_entries_and_tables(
    manager, toolchain, tmp_path, target, code, flags
):
    (tmp_path / "a.cc").write_text(SOURCE)
    compile_flags = [f"--target={target}", code, "-Oz", "-ffunction-sections", "-mno-outline"]
    manager.run([toolchain.clang, *compile_flags, "-c", "a.cc"], cwd=tmp_path)
    lenient = ["--unresolved-symbols=ignore-all", "--noinhibit-exec"]
    manager.run([toolchain.linker, *flags, *lenient, "a.o", "-o", "image"], cwd=tmp_path)

    layout = image.read_layout(manager, toolchain, tmp_path / "image")

    with (tmp_path / "image").open("rb") as stream:
        elf = ELFFile(stream)
        sections = {section.name: section["sh_size"] for section in elf.iter_sections()}
        symbols = elf.get_section_by_name(".symtab")
        code_bytes = {name: symbols.get_symbol_by_name(name)[0]["st_size"] for name in FUNCTIONS}
    extra = {name: layout[symbol_id(name.encode())].size - code_bytes[name] for name in FUNCTIONS}
    assert 0 < extra["plain"] < min(extra["guarded"], extra["catches"])
    # What belongs to no function is headers: two CIEs and the index's, or ARM's last entry.
    headers = 8 if ".ARM.exidx" in sections else 72
    assert 0 <= sum(sections.get(n, 0) for n in UNWIND_SECTIONS) - sum(extra.values()) <= headers


def test_merge_adds_copies_and_keeps_the_folds_that_hold_everywhere():
    first = {1: Placement(0, 10), 2: Placement(0, 10), 3: Placement(16, 8), 4: Placement(16, 8)}
    second = {1: Placement(64, 10), 2: Placement(64, 10), 3: Placement(0, 8), 5: Placement(16, 8)}

    merged = image.merge([first, second])

    assert {function: place.size for function, place in merged.items()} == {
        1: 20,
        2: 20,
        3: 4 + 8,
        4: 4,
        5: 8,
    }
    assert merged[1] == merged[2]
    assert len({place.address for place in merged.values()}) == 4
