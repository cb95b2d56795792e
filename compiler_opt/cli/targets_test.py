"""Runs the recipes of docs/targets.md as they are written."""

import json
import shutil
import subprocess
import sysconfig
from pathlib import Path

import pytest

from compiler_opt.clang import tools
from compiler_opt.corpus.corpus import load
from compiler_opt.link import sizes
from compiler_opt.policy.directory import PolicyDirectory
from compiler_opt.policy.exceptions import Exceptions
from compiler_opt.report.evaluate import evaluate
from compiler_opt.testing import manual, projects
from compiler_opt.testing.commands import IMPATIENT, WITH_EVERY_KIND, Silent

SHRINKING, EXTRACTING = manual.page("targets").split("## Making a corpus")
SHRINK, SETTINGS = manual.scripts(SHRINKING)[:2]
# The choices beyond inlining have their own tests on x86-64.
OWN_BACK_END = ("Cortex-M", "AArch64", "RISC-V", "WebAssembly")

# Cross builds go without libraries, so that the tests need no package for each target.
CMAKE = """cmake_minimum_required(VERSION 3.16)
set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY)
project(app C CXX)
add_executable(app m0.cc start.cc)
target_precompile_headers(app PRIVATE common.h)
if(CMAKE_CROSSCOMPILING)
  target_link_options(app PRIVATE -nostdlib -Wl,--entry=start)
  target_compile_options(app PRIVATE -fno-exceptions -funwind-tables)
endif()
"""
TWICE = """cmake_minimum_required(VERSION 3.16)
project(app C CXX)
add_library(static STATIC m1.cc)
add_library(dynamic SHARED m1.cc)
add_executable(first m0.cc)
add_executable(second m0.cc)
target_link_libraries(first static -Wl,--undefined=_Z7use_1_0i)
target_link_libraries(second dynamic)
"""
START = """
extern "C" int start(int x) { return use_0_0(x) + use_0_1(x) + use_1_0(x) + use_1_1(x); }
extern "C" void __aeabi_unwind_cpp_pr0() {}
"""
FLASH = """MEMORY { FLASH (rx) : ORIGIN = 0x8000000, LENGTH = 4K
                 RAM : ORIGIN = 0x20000000, LENGTH = 1K }
SECTIONS { .text : { *(.text*) } > FLASH  .ARM.exidx : { *(.ARM.exidx*) } > FLASH
           .data : { *(.data*) } > RAM AT > FLASH }"""


@pytest.fixture
def shell(toolchain, tmp_path, tmp_path_factory, monkeypatch):
    """Runs a script in a folder that has the sources."""
    for name, text in projects.sources(2).items():
        (tmp_path / name).write_text(text)
    llvm = tools.find("llvm-ar", beside=toolchain.clang).resolve().parent
    monkeypatch.setenv("PATH", f"{llvm}:{sysconfig.get_path('scripts')}", prepend=":")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))
    monkeypatch.chdir(tmp_path)

    def run(script):
        finished = subprocess.run(["bash", "-ec", script], capture_output=True, text=True)
        assert finished.returncode == 0, finished.stdout + finished.stderr
        return finished.stdout + finished.stderr

    return run


@pytest.fixture
def shrunk(shell, manager, toolchain, policy_dir):
    """Follows a recipe, checks that `images` shrink as predicted, and returns what was printed."""

    def follow(kind, cmake, images):
        files = {
            "CMakeLists.txt": cmake,
            "common.h": "int use_0_0(int), use_0_1(int);",
            "start.cc": projects.source(1) + START,
            "flash.ld": FLASH,
        }
        for name, text in files.items():
            Path(name).write_text(text)
        # With an earlier run's policy nothing is trained, so the gain comes from credit alone.
        shutil.copytree(policy_dir, "small/saved_policy")
        PolicyDirectory("small/saved_policy").write_exceptions(Exceptions(use_model=False))

        def size():
            paths = [Path("build", name) for name in images]
            return sum(each.total for each in sizes.measure(manager, toolchain, paths))

        shell(f"{SETTINGS}{manual.recipes(SHRINKING)[kind]}cmake --build build")
        plain = size()
        printed = shell((WITH_EVERY_KIND if kind in OWN_BACK_END else IMPATIENT) + SHRINK)
        report = json.loads(Path("small/report.json").read_text())
        assert size() == report["policy"]["linked_bytes"] < plain
        assert report["baseline"]["linked_bytes"] == plain
        return printed

    return follow


@pytest.mark.parametrize("kind", manual.recipes(SHRINKING))
def test_the_rebuilt_image_has_the_predicted_size(shrunk, kind):
    printed = shrunk(kind, CMAKE, ["app"])
    assert "Measuring your own link of app" in printed and "per module" not in printed


def test_several_programs_and_a_library_built_twice(shrunk):
    shrunk("Debug information and -Os", TWICE, ["first", "second", "libdynamic.so"])


@pytest.mark.parametrize("kind", manual.recipes(EXTRACTING))
def test_the_corpus_compiles_and_links(shell, builder, policy_dir, tmp_path, kind):
    if "ThinLTO" in kind:
        Path("m0.cc").write_text(projects.source(0).replace("use_0_0(1)", "use_1_0(use_0_0(1))"))
        shell("sed -i '1i int use_1_0(int);' m0.cc")
    else:
        shell("clang++ -Oz -Xclang -fembed-bitcode=all -c *.cc; llvm-ar rc libparts.a m0.o m1.o")
        shell("llvm-ar rc libone.a m1.o")
    Path("link.params").write_text("-o\napp\nm0.o\nlibone.a\n-lm\n")
    link = {"mnemonic": "CppLink", "arguments": ["/usr/bin/clang", "@link.params"]}
    Path("aquery.json").write_text(json.dumps({"actions": [link]}))

    shell(f"root=$PWD\n{manual.recipes(EXTRACTING)[kind]}")

    policy = PolicyDirectory(policy_dir).load(builder.toolchain.features)
    report = evaluate(builder, load(Path("corpus")), policy, tmp_path / "report", Silent())
    assert [module["outcome"] for module in report["modules"]] == ["compiled"] * 2
    assert 0 < report["policy"]["linked_bytes"] != report["baseline"]["linked_bytes"]
