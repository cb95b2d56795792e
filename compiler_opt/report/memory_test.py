import html
import json
import re

import pytest

from compiler_opt.process.cancellation import CancellationManager
from compiler_opt.report import memory, page
from compiler_opt.testing.images import CORTEX_M4, ImageBuilder

SOURCE = """
char data[100] = {1}, bss[1000];
__attribute__((section(".ramfunc"), naked)) void erase(void) { __asm__(".space 24"); }
static INLINED void wide(void) { FRAME(296); }
static KEPT void deep(void) { FRAME(200); }
void grows(void) { wide(); deep(); USE(0); }
void _start(int n) { FRAME(2000); if (n) _start(n - 1); USE(0); }
""" + "".join(f"void h{n}(void) {{ FRAME({600 + 8 * n}); }}" for n in range(40))
SCRIPT = """MEMORY { F : ORIGIN = 0, LENGTH = 64K R : ORIGIN = 0x20000000, LENGTH = 8K }
  SECTIONS { .text : { *(.text*) } >F .ram : { *(.ramfunc) } >R AT>F
  .data : { *(.data*) } >R AT>F .bss : { *(.bss*) } >R /DISCARD/ : { *(.ARM.exidx*) } }"""


@pytest.fixture(scope="module")
def built(toolchain, tmp_path_factory):
    """The rows, and llvm-size's text and data for the second side."""
    folder = tmp_path_factory.mktemp("memory")
    with CancellationManager() as manager:
        sides = ImageBuilder(manager, toolchain, folder).both(SOURCE, CORTEX_M4, "", SCRIPT)
        text, data = manager.run([toolchain.llvm_size, folder / "image"]).split()[6:8]
    return json.loads(json.dumps(memory.rows(*sides))), int(text) + int(data)


def report(**fields):
    sides = {"baseline": {"linked_bytes": 900}, "policy": {"linked_bytes": 800}}
    sides = {side: {**sizes, "object_bytes": 0} for side, sizes in sides.items()}
    return {
        **sides,
        **{key: [] for key in ("modules", "sections", "history", "notes", "free_bytes")},
        "clang": "22",
        "functions": {},
        "programs": [{"name": "app", "links": [], "memory": fields.pop("memory", None), **sides}],
        "build_steps": [("Run:", "make CC=small")],
        **fields,
    }


def shown(**fields):
    body = page.render(report(**fields)).decode().partition("<body>")[2]
    return " ".join(html.unescape(re.sub("<.*?>", " ", body)).split())


def test_rows(built):
    rows, linked_size = built
    assert rows["flash"]["policy_bytes"] == linked_size
    assert rows["ram"] == {"baseline_bytes": 1124, "policy_bytes": 1124}
    assert rows["entry_points"] == 43 and len(rows["stack"]) == 26
    first, second, third = rows["stack"][:3]
    assert (first["name"], first["recursive"], third["name"]) == ("_start", True, "h39")
    assert (second["name"], second["baseline_bytes"], second["policy_bytes"]) == ("grows", 304, 504)


def test_lines(built):
    flash, stack = memory.lines(report(memory=built[0]))
    assert flash.endswith(f"-> {built[1]:,} bytes. RAM: 1,124 -> 1,124 bytes.")
    assert stack.endswith("with one level of recursion. grows grew most: 304 -> 504 bytes.")
    unread = {**built[0], "stack": [], "unchecked": ["the link strips the symbols"]}
    assert memory.lines(report(memory=unread))[1:] == [
        "The stack was not checked: the link strips the symbols."
    ]
    assert memory.lines(report()) == []


def test_the_page_shows_memory_and_what_was_left_alone(built):
    text = shown(memory=built[0], left_alone=[{"module": "fast.o", "reason": "it is at -O2"}])
    for part in ("RAM 1,124 1,124 0", "grows 304 504 +200", "is for one level", "Of 43 entry"):
        assert part in text
    assert "fast.o it is at -O2" in text and "make CC=small" in text


def test_the_page_offers_no_build_line_unless_it_recommends_the_policy():
    broken = shown(recommended=False, problems=["f<int> is now needed"])
    assert "Do not use this policy" in broken and "f<int> is now needed" in broken
    sampled = shown(recommended=False, problems=[])
    assert "only a sample" in sampled and "make CC" not in broken + sampled
