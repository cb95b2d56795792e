import json
import os
import shutil

import pytest

from compiler_opt.build.runner import CompilationRunner, Job
from compiler_opt.corpus import limits
from compiler_opt.corpus.corpus import load
from compiler_opt.testing import commands


@pytest.mark.parametrize("excess", ["modules", "bytes"])
@pytest.mark.parametrize("name", ["corpus_description.json", "compile_commands.json"])
def test_too_long_a_list_is_refused(tmp_path, name, excess):
    items = ["a"] * (limits.MAX_MODULES + 1)
    is_corpus = name.startswith("corpus")
    (tmp_path / name).write_text(json.dumps({"modules": items} if is_corpus else items))
    if excess == "bytes":
        os.truncate(tmp_path / name, limits.MAX_LIST_BYTES + 1)
    if is_corpus:
        message = commands.fail("generate_default_trace", data_path=tmp_path)
    else:
        message = commands.fail("extract_ir", input=tmp_path, output_dir=tmp_path / "out")
    assert f"{excess}, and the limit is" in message


def test_too_large_a_module_fails_without_a_compile(manager, toolchain, corpus_dir, tmp_path):
    folder = shutil.copytree(corpus_dir, tmp_path / "corpus")
    os.truncate(folder / "m0.cc.o.bc", limits.MAX_MODULE_BYTES + 1)
    compiled = CompilationRunner(manager, toolchain).compile(Job(load(folder).modules[0], None))
    assert not compiled.ok and "the limit is" in compiled.problem
