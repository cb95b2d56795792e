import shlex
import shutil
import subprocess
import sysconfig
from pathlib import Path

import pytest

from compiler_opt.report.build_lines import instructions, write_cmake_include

NAME = 'my policies/it\'s $HOME; "v2"'


@pytest.fixture
def launcher(tmp_path):
    return ["compiler-opt-cc", f"--policy_path={tmp_path / NAME}"]


@pytest.fixture
def lines(toolchain, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    found = instructions(Path(NAME), toolchain.clang).lines
    assert str(tmp_path) not in str(found)
    return found


def shell(line, folder):
    return subprocess.check_output(line, shell=True, cwd=folder, text=True)


def test_cmake_receives_the_words(lines, launcher, tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.10)\nproject(p NONE)\n"
        "foreach(word IN LISTS CMAKE_C_COMPILER_LAUNCHER CMAKE_CXX_COMPILER_LAUNCHER)\n"
        '  file(APPEND words "${word}\\n")\nendforeach()\n'
    )
    shell(lines["CMake"], tmp_path)
    assert (tmp_path / "words").read_text().splitlines() == launcher * 2


def test_make_passes_the_words_on(lines, launcher, tmp_path):
    (tmp_path / "Makefile").write_text("all:\n\t@printf '%s\\n' $(CC) $(CXX) > words\n")
    shell(lines["Make"], tmp_path)
    words = (tmp_path / "words").read_text().splitlines()
    assert words[:2] == words[3:5] == launcher
    assert "clang++" in words[5]


def test_meson_gets_an_environment_that_splits_into_the_words(lines, launcher, tmp_path):
    value = shell(lines["Meson"].replace("meson setup build", "printenv CC"), tmp_path)
    assert shlex.split(value)[:-1] == launcher


def test_a_clang_without_a_cxx_driver_beside_it():
    assert "/opt/cc --driver-mode=g++" in instructions(Path("p"), Path("/opt/cc")).lines["Make"]


def test_a_meson_folder_is_wiped_only_if_that_works_and_spares_the_policy(toolchain, tmp_path):
    (tmp_path / "meson.build").write_text("project('p', 'c')\n")
    (tmp_path / "native.ini").write_text(f"[binaries]\nc = '{toolchain.clang}'\n")
    shell(f"CC={toolchain.clang} meson setup plain", tmp_path)
    shell("meson setup --native-file native.ini native", tmp_path)

    def line(policy, build):
        steps = instructions(tmp_path / policy, toolchain.clang, build=tmp_path / build)
        return steps.lines["Meson"]

    assert "--wipe" in line("policy", "plain")
    assert "--wipe" not in line("plain/policy", "plain") + line("policy", "native")


def test_one_include_reaches_every_target_although_the_project_forces_ccache(
    toolchain, policy_dir, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=":")
    policy = shutil.copytree(policy_dir, tmp_path / "a folder/saved_policy")
    (tmp_path / "part").mkdir()
    (tmp_path / "part/a.c").touch()
    (tmp_path / "part/CMakeLists.txt").write_text("project(part C)\nadd_library(a a.c)\n")
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.10)\nfind_program(CACHE_TOOL ccache)\n"
        'set(CMAKE_C_COMPILER_LAUNCHER ${CACHE_TOOL} CACHE PATH "" FORCE)\n'
        'project("my p" NONE)\nadd_library(headers INTERFACE)\nadd_subdirectory(part)\n'
    )
    shell(f"cmake -G Ninja -B out -DCMAKE_C_COMPILER={toolchain.clang}", tmp_path)
    write_cmake_include(policy.parent, tmp_path / "out")
    steps = instructions(policy, toolchain.clang, build=tmp_path / "out")
    assert steps.steps[0][1] == 'include("a folder/compiler-opt.cmake")'
    shell(steps.lines["CMake"], tmp_path)
    words = shlex.split(shell("ninja -C out -t commands", tmp_path))
    assert words[1:4] == [f"--policy_path={policy}", shutil.which("ccache"), str(toolchain.clang)]
    assert "Building" in shell(steps.rebuild, tmp_path)
    assert "Building" not in shell(steps.rebuild, tmp_path)
    shell("echo >> 'a folder/saved_policy/policy.json'", tmp_path)
    assert "Building" in shell(steps.rebuild, tmp_path)
