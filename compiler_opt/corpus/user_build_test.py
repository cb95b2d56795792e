import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from compiler_opt.corpus.outcome import ExtractOutcome
from compiler_opt.corpus.user_build import read_build
from compiler_opt.errors import UserError


def database(folder, *entries):
    (folder / "compile_commands.json").write_text(json.dumps(entries))
    return read_build(folder)


@pytest.mark.parametrize(
    ("entry", "path"),
    [
        ({"command": 'ccache cc -c a.c -o "out dir/a.o"'}, "out dir/a.o"),
        ({"arguments": ["cc", "-c", "src/a.c"], "directory": "sub"}, "sub/a.o"),
        ({"command": "cc @deleted.rsp", "file": "a.c", "output": "obj/a.o"}, "obj/a.o"),
        ({"command": "cc -c a.c -o a.o", "output": "from/the/top/a.o"}, "a.o"),
        ({"command": "cc -c a.c b.c", "file": "./b.c"}, "b.o"),
    ],
)
def test_where_the_object_is(tmp_path, entry, path):
    assert [item.path for item in database(tmp_path, entry).objects] == [tmp_path / path]


@pytest.mark.parametrize(
    ("entry", "outcome"),
    [
        ({"command": "cc -c a.S"}, ExtractOutcome.ASSEMBLY),
        ({"command": "cc -E a.c"}, ExtractOutcome.NOT_A_COMPILE),
        ({"command": "cc -x c++-header -c pch.cxx -o pch.pch"}, ExtractOutcome.NOT_A_COMPILE),
        ({"command": "cc a.o -o a"}, ExtractOutcome.NOT_A_COMPILE),
        ({"command": "cc -c 'a.c"}, ExtractOutcome.BAD_ENTRY),
        ({"file": "a.c"}, ExtractOutcome.BAD_ENTRY),
        ("cc -c a.c", ExtractOutcome.BAD_ENTRY),
    ],
)
def test_entries_without_an_object(tmp_path, entry, outcome):
    assert [result.outcome for result in database(tmp_path, entry).rejected] == [outcome]


def test_the_last_command_owns_a_shared_output(tmp_path):
    build = database(tmp_path, *({"command": f"cc -c {d}/x.c"} for d in ("a", "b", "b")))
    assert [(o.subject, o.overwritten) for o in build.objects] == [
        ("a/x.c", True),
        ("b/x.c", False),
    ]
    assert [result.outcome for result in build.rejected] == [ExtractOutcome.REPEATED]


@pytest.mark.parametrize(
    "content",
    [
        "-o\nout.o\na.o\n-lm\nb c.o\n",
        "\ufeffa.o\r\n\r\nb c.o \r\n",
        "# objects\na.o 'b c.o' -o out",
    ],
)
def test_params(tmp_path, content):
    (tmp_path / "b c.o").touch()
    (tmp_path / "params").write_text(content)
    build = read_build(tmp_path / "params", "params", tmp_path)
    assert [item.path for item in build.objects] == [tmp_path / "a.o", tmp_path / "b c.o"]


def test_bazel_aquery_takes_the_last_link(tmp_path):
    actions = [{"mnemonic": "CppLink", "arguments": ["cc", "-o", "x", o]} for o in ("a.o", "b.o")]
    (tmp_path / "query").write_text(json.dumps({"actions": [*actions, {"mnemonic": "Other"}]}))
    assert [o.subject for o in read_build(tmp_path / "query", "bazel_aquery").objects] == ["b.o"]


def test_bazel_aquery_follows_parameter_files(tmp_path):
    def inputs(**action):
        (tmp_path / "query").write_text(json.dumps({"actions": [{"mnemonic": "CppLink"} | action]}))
        return [o.subject for o in read_build(tmp_path / "query", "bazel_aquery", tmp_path).objects]

    with pytest.raises(UserError, match="--include_param_files"):
        inputs(arguments=["cc", "@x.params"])
    included = [{"execPath": "x.params", "arguments": ["-o", "x", "a.o", "libb.lo"]}]
    assert inputs(arguments=["cc", "@x.params"], paramFiles=included) == ["a.o", "libb.lo"]
    (tmp_path / "x.params").write_text("rcsD\nlibc.a\nc.o\n")
    assert inputs(arguments=["ar", "@x.params"]) == ["c.o"]


@pytest.mark.parametrize(
    ("input_type", "content", "cause"),
    [
        ("json", "[{", "not valid JSON"),
        ("json", "{}", "not a list"),
        ("json", "[]", "no entries"),
        ("params", "", "no objects"),
        ("params", "\x7fELF\0", "not UTF-8 text"),
        ("bazel_aquery", "[]", "no CppLink"),
        ("directory", "", "not a folder"),
    ],
)
def test_bad_input_names_the_file(tmp_path, input_type, content, cause):
    (tmp_path / "input").write_text(content)
    with pytest.raises(UserError, match=cause) as error:
        read_build(tmp_path / "input", input_type)
    assert str(tmp_path / "input") in str(error.value)


words = st.sampled_from(["cc", "-c", "a.c", "-o", "@", "'", "\0", "", ".."])
values = words | st.none() | st.integers() | st.lists(words) | st.lists(words).map(" ".join)
keys = st.sampled_from(["arguments", "command", "directory", "file", "output"])


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(st.lists(st.dictionaries(keys, values) | values, min_size=1, max_size=4))
def test_every_entry_is_accounted_for(tmp_path_factory, entries):
    build = database(tmp_path_factory.mktemp("build"), *entries)
    assert len(build.objects) + len(build.rejected) == len(entries)
