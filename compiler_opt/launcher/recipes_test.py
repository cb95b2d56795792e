"""Runs the recipes in the documentation as they are written."""

import pytest

from compiler_opt.testing import manual

RECIPES = manual.recipes(manual.page("launcher"))
BUILD_FILES = {
    "CMakeLists.txt": "cmake_minimum_required(VERSION 3.13)\nproject(p CXX)\n"
    "add_executable(program m0.cc m1.cc)\n",
    "Makefile": "build/program: m0.o m1.o\n\tmkdir build; $(CXX) $^ -o $@\n",
    "meson.build": "project('p', 'cpp')\nexecutable('program', 'm0.cc', 'm1.cc')\n",
}


@pytest.mark.parametrize("cache", ["", " with ccache"])
@pytest.mark.parametrize("system", ["CMake", "Make", "Meson"])
def test_recipe_builds_with_the_policy(project, system, cache):
    for name, text in BUILD_FILES.items():
        (project.folder / name).write_text(text)
    project.succeed(RECIPES[system + cache])
    # Only the policy inlines these functions, which removes them.
    symbols = project.succeed("nm build/program").stdout
    assert "use_1_2" in symbols and "once_1_2" not in symbols
    assert b"once_1_2" in project.compile("clang++")
    stats = project.succeed("ccache --print-stats").stdout
    assert ("\ncache_miss\t0" not in stats) == bool(cache)
