"""Runs the recipes of docs/build-systems.md and docs/team.md as they are written.

Bazel's is left out, since it would bring Java into every run of the tests.
"""

import json
import re
import subprocess
import sysconfig

import pytest

from compiler_opt.link import sizes
from compiler_opt.testing import commands, loops, manual

PAGE = manual.page("build-systems")
RECIPES = manual.recipes(PAGE) | manual.recipes(manual.page("team"))
FILES = {
    "CMakeLists.txt": "cmake_minimum_required(VERSION 3.16)\nproject(p C)\n"
    "add_executable(app loops0.c main.c)\n",
    "configure.ac": "AC_INIT(p, 1)\nAC_PROG_CC\nAC_OUTPUT(Makefile)\n",
    "Makefile.in": "CC = @CC@\nCFLAGS = @CFLAGS@\napp: loops0.o main.o\n\t$(CC) $^ -o $@\n"
    "clean:\n\trm -f *.o app\n",
    "meson.build": "project('p', 'c')\nexecutable('app', 'loops0.c', 'main.c')\n",
    ".gn": 'buildconfig = "//c.gn"',
    "c.gn": 'set_default_toolchain("//:clang")',
    "BUILD.gn": """
        declare_args() { cc_wrapper = "" }
        toolchain("clang") {
          tool("cc") {
            command = "$cc_wrapper clang -Oz -c {{source}} -o {{output}}"
            outputs = [ "{{source_name_part}}.o" ]
          }
          tool("link") {
            command = "clang {{inputs}} -o {{output}}"
            outputs = [ "{{target_output_name}}" ]
          }
          tool("stamp") { command = "touch {{output}}" }
        }
        executable("app") { sources = [ "loops0.c", "main.c" ] }
    """,
    "flash.ld": "ENTRY(main) SECTIONS { .text : { *(.text*) } .data : { *(.data*) } }\n"
    "printf = 0; __aeabi_memcpy = 0; __aeabi_memcpy8 = 0; __aeabi_unwind_cpp_pr0 = 0;",
}
FIRMWARE_MAKEFILE = (
    "OBJECTS = loops0.o main.o\n"
    + re.search(r"```make\n(.*?)```", PAGE, re.S)[1]
    + "clean:\n\trm -f *.o *.elf\n"
)
# By recipe: its program, and what must come before and after it.
CASES = {
    "CMake": ("build/app", "", f"rm -r build\n{RECIPES['A CI job'].replace('=5', '=0.5')}"),
    "A hand-written Makefile": ("firmware.elf", "", ""),
    "./configure": ("app", "autoconf 2> /dev/null\n", ""),
    "Meson": ("build/app", "", ""),
    "GN": ("out/app", "", ""),
}


@pytest.mark.parametrize("title", CASES)
def test_a_recipe_gives_the_predicted_program(title, manager, toolchain, tmp_path, monkeypatch):
    program, before, after = CASES[title]
    # A few options are the quickest way to a gain.
    script = RECIPES[title].replace("opt shrink", "opt shrink --kinds=options")
    files = FILES | loops.sources(1)
    if "Makefile" in title:
        files["Makefile"], script = FIRMWARE_MAKEFILE, re.sub(" CC=.*", "", script)
        script = script.replace("--kinds=options", "--kinds=options,passes --max_stack_growth=inf")
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    tools = f"{toolchain.clang.resolve().parent}:{sysconfig.get_path('scripts')}"
    monkeypatch.setenv("PATH", tools, prepend=":")
    command = ["bash", "-ec", commands.IMPATIENT + before + script + after]
    said = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert said.returncode == 0 and "warning" not in said.stderr, said.stdout + said.stderr
    report = json.loads((tmp_path / "small/report.json").read_text())
    [size] = sizes.measure(manager, toolchain, [tmp_path / program])
    assert size.total == report["policy"]["linked_bytes"] < report["baseline"]["linked_bytes"]
    assert str(tmp_path) not in str(report["build_steps"])
