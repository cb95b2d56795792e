import shlex
import subprocess
import sysconfig
from pathlib import Path

import pytest

from compiler_opt.report.build_lines import build_lines

POLICY = Path('/my policies/it\'s $HOME; "v2"')
LAUNCHER = [f"{sysconfig.get_path('scripts')}/compiler-opt-cc", f"--policy_path={POLICY}"]


@pytest.fixture
def lines(toolchain):
    return build_lines(POLICY, toolchain.clang)


def shell(line, folder):
    return subprocess.check_output(line, shell=True, cwd=folder, text=True)


def test_cmake_receives_the_words(lines, tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.10)\nproject(p NONE)\n"
        "foreach(word IN LISTS CMAKE_C_COMPILER_LAUNCHER CMAKE_CXX_COMPILER_LAUNCHER)\n"
        '  file(APPEND words "${word}\\n")\nendforeach()\n'
    )
    shell(lines["CMake"], tmp_path)
    assert (tmp_path / "words").read_text().splitlines() == LAUNCHER * 2


def test_make_passes_the_words_on(lines, tmp_path):
    (tmp_path / "Makefile").write_text("all:\n\t@printf '%s\\n' $(CC) $(CXX) > words\n")
    shell(lines["Make"], tmp_path)
    words = (tmp_path / "words").read_text().splitlines()
    assert words[:2] == words[3:5] == LAUNCHER
    assert "clang++" in words[5]


def test_meson_gets_an_environment_that_splits_into_the_words(lines, tmp_path):
    value = shell(lines["Meson"].replace("meson setup build", "printenv CC"), tmp_path)
    assert shlex.split(value)[:-1] == LAUNCHER


def test_a_clang_without_a_cxx_driver_beside_it():
    assert "/opt/cc --driver-mode=g++" in build_lines(Path("p"), Path("/opt/cc"))["Make"]
