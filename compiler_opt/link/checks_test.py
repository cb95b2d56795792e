import math
import pickle
import subprocess

import pytest

from compiler_opt.clang import targets
from compiler_opt.link import checks, standard_link
from compiler_opt.link.image import symbol_id
from compiler_opt.testing.images import CORTEX_M4, TARGETS, ImageBuilder

HOSTED = "--target=x86_64-linux-gnu -fPIC -ffunction-sections"


@pytest.fixture
def builder(manager, toolchain, tmp_path):
    return ImageBuilder(manager, toolchain, tmp_path)


def ids(*names):
    return {symbol_id(name.encode()) for name in names}


def texts(*sides, **options):
    return [violation.text for violation in checks.violations(*sides, **options)]


@pytest.mark.parametrize(
    ("triples", "expected"),
    [
        ("thumbv7em-unknown-none-eabi riscv64-unknown-unknown-elf aarch64-none-elf", True),
        ("arm-none-eabihf riscv32-unknown-elf avr msp430-elf x86_64-unknown-unknown", True),
        ("wasm32-unknown-unknown x86_64-pc-linux-gnu armv7-none-linux-gnueabi", False),
        ("arm64-apple-macosx14 x86_64-pc-windows-msvc arm-linux-eabi x86_64-linux-gnu", False),
    ],
)
def test_bare_metal_triples(triples, expected):
    assert {targets.is_bare_metal(triple) for triple in triples.split()} == {expected}


DEAD_BRANCH = """
int nobody(void);
static INLINED int get(int n) { return n == 9 ? nobody() : *(volatile int *)64 + n; }
int unused(int n) { return get(1) + get(77); }
void _start(void) {}
"""


def test_an_undefined_symbol_that_the_link_discards(builder):
    called, inlined = builder.both(DEAD_BRANCH, HOSTED, "--gc-sections", bare_metal=False)
    [violation] = checks.violations(inlined, called)
    assert violation.text == "nobody is now needed, and nothing defines it"
    assert violation.functions == ids("nobody", "get")
    assert texts(called, inlined) == texts(called, called) == []


@pytest.mark.parametrize("library", ["lib/a.o", "lib/a.so", None])
def test_a_symbol_that_a_library_defines_is_fine(builder, toolchain, library):
    builder.compile({"lib/a.c": "int nobody(void) { return 1; }"}, HOSTED)
    subprocess.check_call(
        [toolchain.linker, "-shared", "a.o", "-oa.so"], cwd=builder.folder / "lib"
    )
    called, inlined = builder.both(
        DEAD_BRANCH, HOSTED, f"-shared {library or ''}", bare_metal=False
    )
    assert len(texts(inlined, called)) == (library is None)


@pytest.mark.parametrize(("link", "is_allowed"), [("--gc-sections", True), ("-shared", False)])
def test_a_system_library_excuses_only_what_a_real_link_discards(builder, link, is_allowed):
    source = DEAD_BRANCH + "int known(void); int first(void) { return known(); }"
    options = {"bare_metal": False, "libraries": [frozenset((b"known", b"nobody"))]}
    called, inlined = builder.both(source, HOSTED, link, **options)
    assert (texts(inlined, called) == []) == is_allowed


def test_a_template_instance_that_another_object_needs(builder):
    sources = {
        "a.cc": "template <class T> INLINED T twice(T x) { return x + x; }"
        "int f(int x) { return twice(x); }",
        "b.cc": "template <class T> T twice(T); int g(int x) { return twice(x); }",
    }
    [violation] = checks.violations(*builder.both(sources, HOSTED, "-shared", bare_metal=False))
    assert violation.text.startswith("int twice<int>(int) is now needed")
    assert violation.functions == ids("_Z5twiceIiET_S0_", "_Z1gi")


@pytest.mark.parametrize(
    "triple",
    [
        *("x86_64-linux-gnu", "mips64el-linux-gnuabi64", "powerpc-none-elf", "msp430"),
        *("arm64-apple-macos14", "x86_64-w64-mingw32", "wasm32"),
    ],
)
def test_an_undefined_symbol_in_the_standard_link(builder, manager, toolchain, tmp_path, triple):
    def inspect(flags):
        objects = builder.compile(DEAD_BRANCH, f"--target={triple} {flags}")
        images = [standard_link.run(manager, toolchain, objects.values(), tmp_path)]
        return checks.inspect(
            manager, toolchain, images, objects, standard_link=True, bare_metal=True
        )

    inlined, called = inspect("-DINLINE"), inspect("")
    [violation] = [each for each in checks.violations(inlined, called) if "nobody" in each.text]
    assert ids("get", "_get") & violation.functions
    assert bool(called.unchecked) == (triple != "x86_64-linux-gnu")


def script(in_ram, ram=0x20000000):
    return f"""MEMORY {{ F : ORIGIN = 0x1000, LENGTH = 64K R : ORIGIN = {ram}, LENGTH = 8K }}
      SECTIONS {{ .ram : {{ {in_ram} }} >R AT>F .text : {{ *(.text*) }} >F
      /DISCARD/ : {{ *(.ARM.exidx* .eh_frame) }} }}"""


RAM_CODE = """
static INLINED void command(int k) { while (*(volatile int *)64 & k); }
KEPT __attribute__((section(".ramfunc"))) void erase(void) { command(1); command(2); USE(0); }
void _start(void) { erase(); USE(0); }
"""


@pytest.mark.parametrize(
    "flags", [*TARGETS.values(), f"{CORTEX_M4} -mlong-calls", f"{CORTEX_M4} -mexecute-only"]
)
def test_ram_code_that_calls_flash(builder, flags):
    called, inlined = builder.both(RAM_CODE, flags, "", script("*(.ramfunc)"))
    [violation] = checks.violations(inlined, called, math.inf)
    assert violation.text == "erase in .ram now calls command (a.c) in .text"
    assert violation.functions == ids("erase", "command")
    assert inlined.placed == called.placed == ids("erase")


def test_a_function_that_the_script_places_is_inlined_into_flash(builder):
    source = "INLINED void burn(void) { USE(1); } void _start(void) { burn(); USE(0); }"
    flags = f"{CORTEX_M4} -ffunction-sections"
    called, inlined = builder.both(source, flags, "", script("*(.text.burn)"))
    [violation] = checks.violations(called, inlined)
    assert violation.text.startswith("_start in .text no longer calls burn in .ram")
    assert violation.functions == ids("_start", "burn")
    assert texts(inlined, called) == ["_start in .text now calls burn in .ram"]
    elsewhere = builder.inspect(source, flags, "", script("*(.none)"))
    assert "burn moves from .ram to .text" in texts(called, elsewhere)


def test_inlining_within_ram_is_fine(builder):
    sources = {
        "ram.c": RAM_CODE.replace("_start", "other"),
        "a.c": "void erase(void); void _start(void) { erase(); USE(0); }",
    }
    sides = builder.both(sources, CORTEX_M4, "", script("*ram.o(.text* .ramfunc)"))
    assert texts(*sides) == texts(*sides[::-1]) == []
    assert sides[0].placed == ids("erase", "command", "other")


def test_ram_code_that_calls_outlined_code_in_flash(builder):
    source = """
      #define RUN p[0] = x; p[3] = y; p[1] = x; p[7] = y; p[2] = x; p[9] = y; p[4] = x; p[5] = y;
      void burn(volatile int *p, int x, int y) { p[20] = y; RUN }
      #ifdef INLINE
      void _start(volatile int *p, int x, int y) { p[22] = x; RUN }
      #else
      void _start(void) {}
      #endif"""
    sides = builder.both(source, f"{CORTEX_M4} -ffunction-sections", "", script("*(.text.burn)"))
    [violation] = checks.violations(*sides)
    assert violation.text == "burn in .ram now calls outlined code in .text"
    assert violation.functions == ids("burn", "_start")


@pytest.mark.parametrize(
    ("flags", "link", "reason"),
    [(CORTEX_M4, "-s", "strips"), ("--target=msp430", "", "instructions of MSP430")],
)
def test_placed_code_that_cannot_be_read_must_keep_its_size(builder, flags, link, reason):
    source = RAM_CODE.replace("& k);", "& k) *(volatile int *)66 = k;")
    called, inlined = builder.both(source, flags, link, script("*(.ramfunc)", ram=0x200))
    [text] = texts(inlined, called)
    assert text.endswith(" in .ram changes")
    assert reason in called.unchecked[0] and called.images[0].depths is None


def test_the_compilers_own_sections_are_one_in_a_hosted_program(builder):
    source = """int puts(const char *);
      __attribute__((section(".text.unlikely"))) static INLINED void rare(void) { puts(""); }
      void f(void) { rare(); USE(0); }"""
    sides = builder.both(source, HOSTED, "-shared -zkeep-text-section-prefix", bare_metal=False)
    assert texts(*sides) == texts(*sides[::-1]) == []
    assert not sides[0].placed and sides[0].images[0].depths is None


# Inlined, the buffer of `wide` is on the stack while `deep` runs.
TWO_BUFFERS = """
static INLINED void wide(void) { FRAME(296); }
static KEPT void deep(void) { FRAME(200); }
static KEPT void work(void) { wide(); deep(); USE(0); }
"""


def test_a_stack_that_grows(builder):
    source = TWO_BUFFERS + "void _start(void) { work(); USE(0); } void other(void) { deep(); }"
    called, inlined = builder.both(source)
    [violation] = checks.violations(called, pickle.loads(pickle.dumps(inlined)))
    assert violation.text == "the stack of _start grows from 312 to 512 bytes"
    assert violation.functions == ids("work", "wide")
    assert texts(inlined, called) == texts(called, inlined, stack_growth=math.inf) == []
    assert texts(called, inlined, stack_growth=0.65) == []
    assert texts(*builder.both(source, bare_metal=False, with_stack=True)) == []


@pytest.mark.parametrize("lto", ["", "-flto"])
def test_static_handlers_of_one_name_in_files_of_one_name(builder, lto):
    handler = "static void handler(void) { %s USE(0); } void (*const %s)(void) = handler;"
    sources = {
        "x/a.c": handler % ("FRAME(2000);", "first") + "void _start(void) {}",
        "y/a.c": TWO_BUFFERS + handler % ("work();", "second"),
    }
    [text] = texts(*builder.both(sources, f"{CORTEX_M4} {lto}", "-u first -u second"))
    assert text.startswith("the stack of handler") and text.endswith("from 312 to 512 bytes")


def test_a_folded_handler(builder):
    source = (
        TWO_BUFFERS
        + """
      static KEPT void other(void) { FRAME(296); }
      static KEPT void narrow(void) { other(); deep(); USE(0); }
      void handler(void) { work(); USE(1); }
      KEPT void twin(void) { narrow(); USE(1); }
      void _start(void) { twin(); USE(2); }"""
    )
    called, inlined = builder.both(source, f"{CORTEX_M4} -ffunction-sections", "--icf=all")
    assert any(len(node.names) > 1 for node in called.images[0].depths.nodes)
    assert texts(called, inlined) == ["the stack of handler grows from 312 to 512 bytes"]


def test_a_tail_call_that_becomes_a_call(builder):
    source = """KEPT void deep(void) { FRAME(200); }
      static INLINED void small(void) { FRAME(64); }
      void _start(void) { small(); deep(); }"""
    assert texts(*builder.both(source)) == ["the stack of _start grows from 200 to 272 bytes"]


def test_a_frame_that_grows_in_a_recursion(builder):
    source = """static INLINED void note(void) { FRAME(8); }
      KEPT void walk(int n) { note(); if (n) walk(n - 1); USE(0); }
      void _start(int n) { walk(n); }"""
    [violation] = checks.violations(*builder.both(source))
    assert violation.text == "the recursion through walk grows from 8 to 16 bytes per level"
    assert violation.functions == ids("walk", "note")


def test_a_frame_that_becomes_variable(builder):
    source = """static INLINED void fill(int n) { FRAME(n); }
      void _start(void) { fill(64); fill(32); USE(0); }"""
    called, inlined = builder.both(source)
    [violation] = checks.violations(inlined, called)
    assert "_start now has a frame whose size is known only at run time" in violation.text
    assert violation.functions == ids("_start", "fill")


def test_many_entry_points_share_a_violation(builder):
    source = TWO_BUFFERS + "".join(f"void h{n}(void) {{ work(); USE({n}); }}" for n in range(30))
    found = checks.violations(*builder.both(source, CORTEX_M4, "-eh0"))
    assert len(found) == 21 and "10 more" in found[-1].text
    assert {each.functions for each in found} == {frozenset(ids("work", "wide"))}
