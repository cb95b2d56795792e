import shlex
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from compiler_opt.clang.driver_command import DriverCommand

quick = settings(derandomize=True, max_examples=60, deadline=None, database=None)


def parse(line, directory="."):
    return DriverCommand(shlex.split(line), str(directory))


@pytest.mark.parametrize(
    "wrapper",
    [
        "",
        "/usr/bin/ccache",
        "sccache distcc",
        "env -u LANG A=1 ccache",
        "compiler-opt-cc --policy_path=/p",
        "ccache /v/bin/compiler-opt-cc --policy_path /p",
    ],
)
def test_wrappers_are_skipped(wrapper):
    command = parse(f"{wrapper} /bin/clang -c a.c")
    assert (command.compiler, command.arguments) == ("/bin/clang", ["-c", "a.c"])


def test_assignments_become_the_environment():
    assert parse("A=1 env CPATH=x=y clang -c a.c").environment == {"A": "1", "CPATH": "x=y"}


@pytest.mark.parametrize(
    ("flags", "output"),
    [
        ("-o b.o", "b.o"),
        ("-ob.o", "b.o"),
        ("--output b.o", "b.o"),
        ("--output=b.o", "b.o"),
        ("-o first.o -o b.o", "b.o"),
        ("", "a.b.o"),
        ("-mllvm -opt-bisect-limit=1 -Xclang -o -object-file-name=x", "a.b.o"),
    ],
)
def test_output(flags, output):
    assert parse(f"clang -c src/a.b.c {flags}").output == output


@pytest.mark.parametrize(
    ("flags", "source", "language"),
    [
        ("-include x.c -MT y.c -I z.c a.cc", "a.cc", "c++"),
        ("-x c++ a.inc", "a.inc", "c++"),
        ("-xc -", "-", "c"),
        ("-x c -x none a.S", "a.S", "assembler-with-cpp"),
        ("-- a.c", "a.c", "c"),
        ("a.c b.c", None, None),
    ],
)
def test_source(flags, source, language):
    command = parse(f"clang -c {flags}")
    assert (command.source, command.language) == (source, language)


@pytest.mark.parametrize(
    "flags", ["a.c", "a.o -o a", "-c -E a.c", "-c -S a.c", "-c -MM a.c", "-c a.h", "-c a.c b.c"]
)
def test_commands_that_do_not_make_one_object(flags):
    assert not parse(f"clang {flags}").compiles_to_object


@pytest.mark.parametrize(
    ("flags", "optimization", "lto"),
    [
        ("", "0", None),
        ("-O -flto", "1", "full"),
        ("-O2 -Oz -ObjC -flto=thin -flto-jobs=2", "z", "thin"),
        ("-Os -Xlinker -O2 -flto=thin -fno-lto", "s", None),
    ],
)
def test_the_last_level_and_lto_mode_win(flags, optimization, lto):
    command = parse(f"clang -c a.c {flags}")
    assert (command.optimization, command.lto) == (optimization, lto)
    assert command.compiles_to_object


def test_dependency_flags_are_set_apart():
    command = parse("clang -Oz -MD -MT a.o -MFa.d -Wp,-MMD,b.d -D X -c a.c -o a.o")
    assert command.dependency_flags == ["-MD", "-MT", "a.o", "-MFa.d", "-Wp,-MMD,b.d"]
    assert command.flags == ["-Oz", "-D", "X"]


def test_nested_response_files(tmp_path):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/outer").write_text("\ufeff-c a.c\r\n@inner @absent")
    (tmp_path / "inner").write_text('-o "a b.o"')
    assert parse("cc @sub/outer", tmp_path).arguments == ["-c", "a.c", "-o", "a b.o", "@absent"]


def test_a_response_file_that_includes_itself_is_named(tmp_path):
    (tmp_path / "args").write_text("@args")
    with pytest.raises(ValueError, match=r"response file .*args"):
        parse("cc @args", tmp_path)


@pytest.mark.parametrize(
    ("flags", "level"),
    [("-O2 -Oz", "-Oz"), ("-O", "-O1"), ("-O9", "-O3"), ("-ObjC", None), ("-Oz -Xclang -O2", None)],
)
def test_the_level(flags, level):
    assert parse(f"cc {flags} -c a.c").level == level


@quick
@given(st.permutations(["-c", "a.c", "-o b.o", "-Oz", "-MF c.c", "-Xclang -S", "-include d.c"]))
def test_order_does_not_matter(parts):
    command = parse("clang " + " ".join(parts))
    assert (command.source, command.output, command.compiles_to_object) == ("a.c", "b.o", True)


@quick
@given(st.lists(st.sampled_from(["env", "-o", "-x", "--", "-c", "a.c", ""]) | st.text("-ox=.c")))
def test_any_command_parses_or_lacks_a_compiler(words):
    try:
        command = DriverCommand(words)
    except ValueError as error:
        assert "no compiler" in str(error)
    else:
        assert command.output is not None or not command.compiles_to_object


def test_imports_stay_cheap():
    script = (
        "import os, shlex, sys; before = set(sys.modules); "
        "import compiler_opt.clang.driver_command; print(*set(sys.modules) - before)"
    )
    imported = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert all(name.startswith("compiler_opt") for name in imported)
