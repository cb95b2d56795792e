import pytest
from elftools.elf.elffile import ELFFile

from compiler_opt.errors import UserError
from compiler_opt.link import link
from compiler_opt.link.image import symbol_id
from compiler_opt.link.spec import Archive, LinkSpec, Object

FLAGS = ("-Oz", "-fPIC", "-ffunction-sections")
TWINS = """
extern "C" int effect(int);
extern "C" int left(int x) { return effect(x) * 5 + effect(7); }
extern "C" int right(int x) { return effect(x) * 5 + effect(7); }
extern "C" int other(int x) { return effect(x) * 9 + effect(7); }
"""
LEFT, RIGHT, OTHER = map(symbol_id, (b"left", b"right", b"other"))


@pytest.fixture
def compiled(manager, toolchain, tmp_path):
    def compile_text(text, *flags):
        (tmp_path / "a.cc").write_text(text)
        command = [toolchain.clang, *FLAGS, *flags, "-c", "a.cc", "-o", "-"]
        return manager.run(command, cwd=tmp_path)

    return compile_text


def test_identical_functions_share_a_placement(manager, toolchain, compiled):
    layout = link.link(manager, toolchain, {"a.o": compiled(TWINS)}).layout
    assert layout[LEFT] == layout[RIGHT] != layout[OTHER]


def test_functions_account_for_nearly_all_of_the_image(manager, toolchain, compiled):
    many = "".join(f"int f{n}(int x) {{ return left(x) + effect({n % 30}); }}" for n in range(40))
    objects = {"a.o": compiled(TWINS + many), "b.o": compiled(TWINS)}
    linked = link.link(manager, toolchain, objects)
    with link.images(manager, toolchain, objects) as [path], path.open("rb") as stream:
        sections = {section.name: section["sh_size"] for section in ELFFile(stream).iter_sections()}
    attributable = sections[".text"] + sections[".eh_frame"] + sections[".eh_frame_hdr"]
    attributed = sum(place.size for place in set(linked.layout.values()))
    assert 0.9 * attributable < attributed <= attributable <= linked.size


def test_standard_link_of_webassembly(manager, toolchain, compiled):
    objects = {"a.o": compiled(TWINS, "--target=wasm32", "-fno-PIC")}
    linked = link.link(manager, toolchain, objects)
    assert 0 < sum(linked.layout[f].size for f in (LEFT, RIGHT, OTHER)) < linked.size


def test_several_recipes_add_up(manager, toolchain, compiled, tmp_path):
    objects = {"odd 'name\\.o": compiled(TWINS)}
    [member] = map(Object, objects)
    packed = ("-shared", "--whole-archive", Archive("liba.a", (member,)))
    specs = [
        LinkSpec("one.so", str(toolchain.linker), str(tmp_path), ("-shared", member)),
        LinkSpec("two.so", str(toolchain.linker), str(tmp_path), packed),
    ]
    one, both = (link.link(manager, toolchain, objects, specs[:count]) for count in (1, 2))
    assert both.size == 2 * one.size
    assert both.layout[OTHER].size == 2 * one.layout[OTHER].size
    assert len(set(specs)) == 2
    with pytest.raises(UserError, match=r"cannot link one\.so: its module odd"):
        link.link(manager, toolchain, {}, specs)
