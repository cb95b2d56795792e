import pytest

from compiler_opt.clang.toolchain import ToolPaths, discover
from compiler_opt.errors import UserError


@pytest.mark.parametrize(("major", "overwrites"), [(19, True), (22, False)])
def test_each_clang_is_found_with_its_own_tools(manager, major, overwrites):
    found = discover(manager, ToolPaths(), preferred_major=major)
    assert (found.major, found.default_overwrites_feature) == (major, overwrites)
    assert len(found.features) == 38 and not found.development
    assert f" {major}.".encode() in manager.run([found.linker, "--version"])


@pytest.mark.parametrize(
    ("clang", "message"), [("/no/clang", "not an executable"), ("make", "is not clang")]
)
def test_what_is_not_clang_is_refused(manager, clang, message):
    with pytest.raises(UserError, match=message):
        discover(manager, ToolPaths(clang))


def test_a_clang_that_ignores_the_channel_is_refused(manager, toolchain, tmp_path):
    wrapper = tmp_path / "clang"
    wrapper.write_text(f'#!/bin/sh\nexec {toolchain.clang} "$@" -O0\n')
    wrapper.chmod(0o755)
    with pytest.raises(UserError, match="has no interactive inlining channel"):
        discover(manager, ToolPaths(str(wrapper)))
