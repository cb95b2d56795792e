import json

import pytest

from compiler_opt.corpus import clang_version
from compiler_opt.corpus.corpus import load
from compiler_opt.corpus.flag_edits import FlagEdits
from compiler_opt.errors import UserError


def describe(folder, **fields):
    folder.mkdir(exist_ok=True)
    (folder / "corpus_description.json").write_text(json.dumps(fields))
    return folder


def test_each_part_of_a_combined_corpus_is_a_program(tmp_path):
    for part in ("a", "b"):
        describe(tmp_path / part, modules=["any"])
    describe(tmp_path, modules=["b/x/2.o", "a/1.o", "b/1.o"], has_thinlto=False)
    programs = {p.name: [module.name for module in p.modules] for p in load(tmp_path).programs}
    assert programs == {"a": ["a/1.o"], "b": ["b/1.o", "b/x/2.o"]}


def test_the_command_of_a_distributed_thinlto_module(tmp_path):
    describe(tmp_path, modules=["m.o"], has_thinlto=True)
    (tmp_path / "m.o.cmd").write_bytes(b"-cc1\0-fthinlto-index=old\0-fembed-bitcode=all\0-D{x}\0")
    [module] = load(tmp_path, FlagEdits(add=["-y={context.module_full_path}"])).modules
    assert module.arguments() == [
        *("-cc1", "-D{x}", "-x", "ir", f"{tmp_path}/m.o.bc"),
        *(f"-fthinlto-index={tmp_path}/m.o.thinlto.bc", "-mllvm", "-thinlto-assume-merged"),
        f"-y={tmp_path}/m.o.bc",
    ]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"modules": []}, "lists no modules"),
        ({"modules": "a"}, "list of names"),
        ({"modules": ["../a"]}, "outside the corpus"),
        ({"modules": ["a"], "global_command_override": ["<UNSPECIFIED>"]}, "has no compile flags"),
    ],
)
def test_a_bad_description_is_named(tmp_path, fields, message):
    with pytest.raises(UserError, match=f"corpus_description.json.*{message}"):
        load(describe(tmp_path, **fields))


def test_the_bitcode_tells_its_clang(corpus, toolchain):
    assert clang_version.major(corpus) == toolchain.major
