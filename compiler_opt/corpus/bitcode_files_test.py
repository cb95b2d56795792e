import subprocess

import pytest

from compiler_opt.clang import tools
from compiler_opt.corpus.bitcode_files import extract_local_thinlto, make_corpus
from compiler_opt.corpus.description import Description
from compiler_opt.corpus.outcome import ExtractOutcome
from compiler_opt.errors import UserError
from compiler_opt.process.cancellation import CancellationManager

CLANG = tools.find("clang")
BITCODE = "-emit-llvm -Xclang -disable-llvm-passes -o a.bc"


@pytest.fixture
def manager():
    with CancellationManager() as manager:
        yield manager


def compile_source(folder, flags):
    (folder / "a.c").write_text("int n; static int g(void) { return n; } int f() { return g(); }")
    subprocess.run([CLANG, "-c", "a.c", *flags.split()], cwd=folder, check=True)


def compile_module(corpus, name, *flags):
    command = [CLANG, "-Werror", *Description.read(corpus).global_command_override, *flags]
    return subprocess.check_output([*command, "-x", "ir", corpus / f"{name}.bc", "-o", "-"])


@pytest.mark.parametrize("target", ["-fPIC", "-fno-pic --target=aarch64-linux-gnu"])
def test_the_default_command_fits_the_bitcode(tmp_path, manager, target):
    compile_source(tmp_path, f"-Oz {target} {BITCODE}")
    compile_source(tmp_path, f"-Oz {target} -ffunction-sections -fdata-sections")
    make_corpus(tmp_path, tmp_path / "corpus", manager)
    assert compile_module(tmp_path / "corpus", "a") == (tmp_path / "a.o").read_bytes()


@pytest.mark.parametrize("corpus", [".", "inside"])
def test_a_second_run_does_not_find_the_first(tmp_path, manager, corpus):
    compile_source(tmp_path, f"-Oz {BITCODE}")
    (tmp_path / "text.bc").write_text("scale = 2")
    for _ in range(2):
        results = make_corpus(tmp_path, tmp_path / corpus, manager, ["-Os"])
        assert [result.outcome for result in results] == [
            ExtractOutcome.COPIED,
            ExtractOutcome.NOT_BITCODE,
        ]
    assert Description.read(tmp_path / corpus) == Description(["a"], False, ["-c", "-Os"])


@pytest.mark.parametrize(
    ("flags", "arguments", "cause"),
    [
        ("-Oz", [], "holds no .bc files"),
        (f"-O0 {BITCODE}", [], "rather than -O0"),
        (f"-Oz {BITCODE}", ["-fno-such-flag"], "does not compile with"),
    ],
)
def test_an_unusable_corpus_is_refused(tmp_path, manager, flags, arguments, cause):
    compile_source(tmp_path, flags)
    with pytest.raises(UserError, match=cause):
        make_corpus(tmp_path, tmp_path / "corpus", manager, arguments)
    assert not list(tmp_path.glob("corpus/*"))


def test_local_thinlto_gets_a_command_that_works(tmp_path, manager):
    compile_source(tmp_path, "-Oz -fPIC -flto=thin")
    link = ["-shared", "a.o", "--save-temps=import", "--thinlto-emit-index-files"]
    subprocess.run([tools.find("ld.lld", beside=CLANG), *link], cwd=tmp_path, check=True)
    corpus = tmp_path / "corpus"
    extract_local_thinlto(tmp_path, corpus, manager)
    assert Description.read(corpus).has_thinlto
    index = [f"-fthinlto-index={corpus}/a.o.thinlto.bc", "-mllvm", "-thinlto-assume-merged"]
    assert b".text.f" in compile_module(corpus, "a.o", *index)
