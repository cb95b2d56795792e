import re
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from compiler_opt.clang import response_file


@given(st.lists(st.text("ab -\"'\\$#=é\n", min_size=1)))
def test_gives_back_what_was_written(tmp_path_factory, words):
    folder = tmp_path_factory.mktemp("response")
    assert response_file.expand([response_file.write(folder / "args", words)], ".") == words


def as_clang_reads(toolchain, folder, more=()):
    """Each word is then a file that does not exist."""
    command = [toolchain.clang, *more, "-###", "@args"]
    said = subprocess.run(command, cwd=folder, capture_output=True, text=True).stderr
    return re.findall(r"no such file or directory: '(.*?)'\n(?=clang|\Z)", said, re.DOTALL)


@given(st.text("ab \t\n\"'\\#", max_size=14))
def test_splits_as_clang_does(toolchain, tmp_path_factory, text):
    folder = tmp_path_factory.mktemp("response")
    (folder / "args").write_text(text)
    assert response_file.expand(["@args"], str(folder)) == as_clang_reads(toolchain, folder)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-8-sig"])
def test_reads_what_windows_tools_write(toolchain, tmp_path, encoding):
    (tmp_path / "args").write_text('a\\b "c d\\\\" it\'s\r\né\\"', encoding)
    flag = "--rsp-quoting=windows"
    words = response_file.expand([flag, "@args"], str(tmp_path))[1:]
    assert words == ["a\\b", "c d\\", "it's", 'é"'] == as_clang_reads(toolchain, tmp_path, [flag])
