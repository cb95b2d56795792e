from io import BytesIO

import pytest
from elftools.elf.elffile import ELFFile

from compiler_opt.link.elf import elf
from compiler_opt.testing.images import ImageBuilder

SOURCE = """int g(int), n = 1;
static KEPT int h(int x) { return g(x) + n; }
int f(int x) { return h(x) + g(n); }"""


@pytest.mark.parametrize("machine", ["x86_64", "armv7", "powerpc", "aarch64_be", "mips64el"])
def test_it_reads_what_pyelftools_reads(manager, toolchain, tmp_path, machine):
    objects = ImageBuilder(manager, toolchain, tmp_path).compile(
        SOURCE, f"--target={machine}-linux-gnu"
    )
    [content] = objects.values()
    ours, theirs = elf.Elf(BytesIO(content)), ELFFile(BytesIO(content))

    assert [(each.name, each.size) for each in ours.sections] == [
        (each.name, each["sh_size"]) for each in theirs.iter_sections()
    ]
    assert [(each.name.decode(), each.value, each.size) for each in ours.symbols()] == [
        (each.name, each["st_value"], each["st_size"])
        for each in theirs.get_section_by_name(".symtab").iter_symbols()
    ]
    assert sorted(ours.relocations()) == sorted(
        (table["sh_info"], each["r_offset"], each["r_info_sym"])
        for table in theirs.iter_sections()
        if table["sh_type"] in ("SHT_REL", "SHT_RELA") and ours.sections[table["sh_info"]].is_loaded
        for each in table.iter_relocations()
    )
