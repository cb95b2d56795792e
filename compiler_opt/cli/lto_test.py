"""Runs the recipes of docs/lto.md as they are written."""

import json
import subprocess
import sysconfig
from pathlib import Path

import pytest

from compiler_opt.clang import tools
from compiler_opt.link import sizes
from compiler_opt.policy.directory import PolicyDirectory
from compiler_opt.testing import commands, manual, projects

RECIPES = manual.recipes(manual.page("lto"))
# Only the link sees that `wrap` has just two calls. Inlining both removes it.
WRAP = """int effect(int);
int wrap(int mode, int x) { return effect(x + mode) + effect(mode); }"""
USES = " + ".join(f"use_{m}_{n}(one) + share_{m}_{n}(one)" for m in range(2) for n in range(8))
MAIN = "".join(
    f"int use_{m}_{n}(int); int share_{m}_{n}(int);" for m in range(2) for n in range(8)
) + (
    "volatile int one = 1; int wrap(int, int);"
    "__attribute__((noinline)) int effect(int x) { return x * x + one; }"
    f"int main() {{ return {USES} == 0 || wrap(1, one) + wrap(2, one) != 22; }}"
)
FILES = {
    "m0.cc": projects.source(0).partition("volatile")[0],
    "m1.cc": projects.source(1),
    "wrap.cc": WRAP,
    "main.cc": MAIN,
    "CMakeLists.txt": "cmake_minimum_required(VERSION 3.21)\nproject(p CXX)\n"
    "add_library(parts m0.cc m1.cc wrap.cc)\nadd_executable(program main.cc)\n"
    "target_link_libraries(program parts)\n",
    "Makefile": "program: m0.o m1.o main.o wrap.o\n\t$(CXX) $(CXXFLAGS) $(LDFLAGS) $^ -o $@\n",
}


@pytest.mark.parametrize(
    ("recipe", "program"),
    [("ThinLTO with CMake", "build/program"), ("Full LTO with Make", "program")],
)
def test_the_recipe_gives_the_predicted_program(
    recipe, program, manager, toolchain, tmp_path, monkeypatch
):
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)
    compilers = tools.find("clang++", beside=toolchain.clang).parent
    monkeypatch.setenv("PATH", f"{compilers}:{sysconfig.get_path('scripts')}", prepend=":")

    def size():
        subprocess.run([f"./{program}"], check=True)
        return sizes.measure(manager, toolchain, [Path(program)])[0].total

    plain, rest = RECIPES[recipe].split("compiler-opt shrink")
    script = f"{commands.IMPATIENT}{plain}cp {program} plain\ncompiler-opt shrink{rest}"
    said = subprocess.run(["bash", "-ec", script], capture_output=True, text=True)
    assert said.returncode == 0 and "warning" not in said.stderr.lower(), said.stderr
    assert "(with LTO)" in said.stdout and "The decisions before the link" in said.stdout
    report = json.loads(Path("small/report.json").read_text())
    [before] = sizes.measure(manager, toolchain, [Path("plain")])
    assert size() == report["policy"]["linked_bytes"] < report["baseline"]["linked_bytes"]
    assert report["baseline"]["linked_bytes"] == before.total
    policy = PolicyDirectory.in_output("small")
    assert policy.in_link()
    if "Thin" in recipe:
        return  # A rerun is the same for both kinds.

    def saved(pattern):
        found = Path("small/saved_policy").glob(pattern)
        return {path: path.read_bytes() for path in found if path.is_file()}

    rerun = {"data_path": "small/corpus", "gin_bindings": commands.QUICK}
    everything, first_stage = saved("*"), policy.text()
    said = commands.run("compiler-opt tune", output_dir="small", compilation_timeout=0.001, **rerun)
    assert "Raise --compilation_timeout" in said.stderr and saved("*") == everything
    PolicyDirectory.in_output("trained").write(policy)
    assert "is not from tune" in commands.fail("compiler-opt tune", output_dir="trained", **rerun)
    said = commands.succeed("compiler-opt tune", output_dir="small", **rerun)
    assert "by earlier runs" in said.stdout
    assert policy.text() == first_stage and policy.in_link() and len(saved("*")) == 2
    flags = {"data_path": "small/corpus", "policy_path": "small/saved_policy"}
    commands.succeed("compiler-opt evaluate", output_dir="again", **flags)
    again = json.loads(Path("again/report.json").read_text())
    assert again["policy"]["linked_bytes"] <= report["policy"]["linked_bytes"]


def test_a_rerun_follows_the_build_to_a_tighter_level(toolchain, tmp_path):
    sources = {name: text for name, text in FILES.items() if name.endswith(".cc")}
    policy = tmp_path / "small/saved_policy"
    for level in ("-Os", "-Oz"):
        build = projects.write_build(tmp_path / "build", sources, [level, "-flto=thin"])
        objects = " ".join(f"{name}.o" for name in sources)
        link = f"{toolchain.clang} {level} -flto=thin -fuse-ld=lld {objects} -o program"
        flags = {"input": build, "link_command": link, "gin_bindings": commands.QUICK}
        commands.succeed("compiler-opt shrink", output_dir=policy.parent, **flags)
        assert json.loads((policy / "policy.json").read_text())["levels"] == [level]
        # It is a link policy that makes a rerun keep the first stage.
        assert level == "-Oz" or PolicyDirectory(policy).in_link()
