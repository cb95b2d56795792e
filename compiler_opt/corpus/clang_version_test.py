"""A toolchain that is not on PATH, as an SDK's is."""

import pytest

from compiler_opt.clang import tools
from compiler_opt.testing import commands, projects

SOURCES = projects.sources(1)
# As if the corpus had come from another machine.
ELSEWHERE = [*projects.FLAGS, "-resource-dir", "/opt/gone/lib/clang/19"]


@pytest.fixture
def hidden(toolchain, tmp_path, monkeypatch):
    """Clang 19, while PATH has only the newest."""
    clang = tools.find("clang", "clang-19").resolve()
    (tmp_path / "bin").mkdir()
    for tool in (toolchain.clang, tools.find("sh"), tools.find("rm")):
        (tmp_path / "bin" / tool.name).symlink_to(tool)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    return clang


def test_the_builds_own_clang_is_used(hidden, tmp_path):
    corpus = projects.corpus(tmp_path, SOURCES, clang=hidden)
    (tmp_path / "bin" / tools.find("clang").name).unlink()
    said = commands.succeed("compiler-opt doctor", data_path=corpus)
    assert f" at {hidden}\n" in said.stdout and not said.stderr


def test_another_version_stands_in_with_a_warning(hidden, tmp_path):
    corpus = projects.corpus(tmp_path, SOURCES, clang=hidden, flags=ELSEWHERE)
    said = commands.succeed("compiler-opt doctor", data_path=corpus)
    assert "warning: the bitcode" in said.stderr and "is from clang 19" in said.stderr


def test_shrink_does_not_tune_for_another_version(hidden, tmp_path):
    build = projects.write_build(tmp_path / "build", SOURCES, ELSEWHERE, hidden)
    message = commands.fail("compiler-opt shrink", input=build, output_dir=tmp_path / "small")
    assert "compiled by clang 19" in message and "--clang_path" in message
