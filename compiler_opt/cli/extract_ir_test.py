import json
import os
import signal
import subprocess
import sys

import psutil
import pytest

from compiler_opt.clang import tools
from compiler_opt.corpus.description import Description

CLANG = str(tools.find("clang"))


def script(name, *arguments):
    return [sys.executable, "-m", f"compiler_opt.tools.{name}", *arguments]


@pytest.fixture
def build(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.c").write_text("int f(void) { return 1; }")
    entries = [{"arguments": [CLANG, "-Oz", "-c", source]} for source in ("a.c", "b.S")]
    (tmp_path / "compile_commands.json").write_text(json.dumps(entries))
    return tmp_path


def test_the_three_commands_in_a_row(build):
    printed = subprocess.check_output(script("extract_ir", "--input", ".", "--output_dir=first"))
    assert b"1 of 2 entries gave a module" in printed
    assert b"1 written in assembly (first: b.S)" in printed
    subprocess.check_call(script("make_corpus", "--input_dir=first", "--output_dir=all/one"))
    quiet = script("combine_training_corpus", "--root_dir=all", "--verbosity=ERROR")
    assert subprocess.check_output(quiet) == b""
    assert Description.read(build / "all").modules == ["one/a.o"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "--input is required"),
        (["--input=absent.json"], "cannot read absent.json"),
        (["--input=.", "--cmd_filter=("], "is not a regex"),
        (["--input=.", "--thinlto_build=local"], "takes no --input"),
    ],
)
def test_bad_input_is_a_message(build, arguments, message):
    command = script("extract_ir", "--output_dir=corpus", *arguments)
    finished = subprocess.run(command, capture_output=True, text=True)
    assert finished.returncode != 0
    assert finished.stderr.startswith("error: ") and message in finished.stderr


def test_an_interrupt_leaves_no_clang(build):
    # Clang blocks while it reads this header, and opening the other end waits until it does.
    os.mkfifo(build / "slow.h")
    (build / "a.c").write_text('#include "slow.h"')
    command = script("extract_ir", "--input=.", "--output_dir=corpus")
    with subprocess.Popen(command) as process, (build / "slow.h").open("w"):
        children = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(signal.SIGTERM)
        assert process.wait(10) == 130
        assert not any(child.is_running() for child in children)
    assert not list((build / "corpus").iterdir())
