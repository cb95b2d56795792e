import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from compiler_opt.clang import tools
from compiler_opt.link import sizes
from compiler_opt.policy.directory import PolicyDirectory
from compiler_opt.policy.exceptions import Exceptions
from compiler_opt.testing import commands, projects

CMAKE = """cmake_minimum_required(VERSION 3.16)
project(app CXX)
add_library(parts m1.cc m2.cc)
add_executable(app m0.cc)
target_link_libraries(app -Wl,--whole-archive parts -Wl,--no-whole-archive)
"""


def test_the_printed_line_gives_the_predicted_program(manager, toolchain, tmp_path, monkeypatch):
    for name, text in {**projects.sources(), "CMakeLists.txt": CMAKE}.items():
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")

    def build(*configure):
        subprocess.run(configure, check=True)
        subprocess.run(["ninja", "-C", "build"], check=True)
        subprocess.run(["build/app"], check=True)
        return sizes.measure(manager, toolchain, [tmp_path / "build/app"])[0].total

    def shrink(advise):
        flags = {"input": "build", "output_dir": "small", "time_budget": "3m", "advise": advise}
        finished = commands.succeed("compiler-opt shrink", gin_bindings=commands.QUICK, **flags)
        return finished, json.loads(Path("small/report.json").read_text())

    plain = build(
        *("cmake", "-B", "build", "-G", "Ninja", "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON"),
        f"-DCMAKE_CXX_COMPILER={tools.find('clang++')}",
        f"-DCMAKE_CXX_FLAGS={' '.join(projects.FLAGS)}",
    )
    finished, report = shrink(advise=True)
    assert "Measuring your own link of app" in finished.stdout
    assert finished.stderr.index("--gc-sections") < finished.stderr.index("Tuning")
    assert report["policy"]["linked_bytes"] < report["baseline"]["linked_bytes"] == plain
    *_, line, _, rebuild = finished.stdout.splitlines()
    Path("CMakeLists.txt").write_text(f"{CMAKE}{line}\n")
    assert (
        line == "  include(small/compiler-opt.cmake)"
        and build(*shlex.split(rebuild)) == report["policy"]["linked_bytes"]
    )
    assert not any(
        str(tmp_path).encode() in f.read_bytes() for f in Path("small/saved_policy").rglob("*.*")
    )

    Path("m2.cc").write_text(projects.source(2) + "int added(int x) { return often(x) * 3; }\n")
    subprocess.run(["ninja", "-C", "build"], check=True)
    finished, report = shrink(advise=False)
    assert "Training" not in finished.stderr and report["history"][0]["gain"] > 0.05


def test_the_printed_commands_work_as_pasted(manager, toolchain, tmp_path):
    meson = "project('app', 'cpp')\nexecutable('app', 'm0.cc', 'm1.cc', 'm2.cc')\n"
    for name, text in {**projects.sources(), "meson.build": meson}.items():
        (tmp_path / name).write_text(text)
    variables = f"export CXX={tools.find('clang++')} CXXFLAGS='-Os -DTEXT=\"a,b\"'; "
    configure = 'meson setup --buildtype=plain "my out"; meson compile -C "my out"'
    subprocess.run(["bash", "-ec", variables + configure], cwd=tmp_path, check=True)
    flags = {"input": "my out", "output_dir": "small", "gin_bindings": commands.QUICK}
    # Without our environment or the build's variables.
    bare = {"cwd": tmp_path, "env": {"PATH": os.defpath}, "check": True, "text": True}
    said = subprocess.run(
        commands.line("compiler-opt shrink", **flags), stdout=subprocess.PIPE, **bare
    ).stdout
    line, rebuild, path = said.splitlines()[-5::2]
    assert str(tmp_path) not in line + rebuild
    subprocess.run(["bash", "-ec", f"{path}\n{line}\n{rebuild}"], **bare)
    report = json.loads((tmp_path / "small/report.json").read_text())
    [size] = sizes.measure(manager, toolchain, [tmp_path / "my out/app"])
    assert size.total == report["policy"]["linked_bytes"] < report["baseline"]["linked_bytes"]


def test_a_run_that_was_too_short_says_so_and_the_next_one_trains(tmp_path):
    build = projects.write_build(tmp_path / "build", projects.sources())
    flags = {"input": build, "output_dir": tmp_path / "small", "exclude_files": "m2.cc"}
    # Even with no time, the bundled policy would gain a little.
    quick, flags["kinds"] = commands.QUICK, "levels"
    said = commands.succeed("compiler-opt shrink", time_budget=0.1, gin_bindings=quick, **flags)
    assert said.stdout.splitlines()[-1].startswith("Time ran out before the search. Repeat")
    assert "Training" not in said.stderr and "compiler-opt-cc" not in said.stdout
    line = f"compiler-opt shrink --input {build} --output_dir {tmp_path}/small"
    script = commands.IMPATIENT + line
    said = subprocess.run(["bash", "-ec", script], capture_output=True, text=True, check=True)
    assert "Training" in said.stderr and "--policy_path=" in said.stdout
    assert "m2.cc.o: it matches --exclude_files" in said.stdout


def test_a_program_whose_link_is_not_known_gets_no_recommendation(policy_dir, toolchain, tmp_path):
    build = projects.write_build(tmp_path / "build", projects.sources())
    subprocess.run([toolchain.clang, "m0.cc", "-o", "app"], cwd=build, check=True)
    saved = shutil.copytree(policy_dir, tmp_path / "small/saved_policy")
    PolicyDirectory(saved).write_exceptions(Exceptions())
    said = commands.succeed(
        "compiler-opt shrink", input=build, output_dir=saved.parent, time_budget=1
    )
    assert "% smaller" in said.stdout
    assert said.stdout.splitlines()[-1].startswith("Leave your build as it is: the link of app was")
