import json
import re
import shlex
import subprocess

import pytest

from compiler_opt.clang import tools
from compiler_opt.corpus.description import Description
from compiler_opt.corpus.embedded import EmbeddedSections
from compiler_opt.corpus.extract import ExtractOptions, extract
from compiler_opt.corpus.outcome import ExtractOutcome
from compiler_opt.corpus.user_build import read_build
from compiler_opt.errors import UserError
from compiler_opt.process.cancellation import CancellationManager

CLANG = tools.find("clang")
EMBED = "-Xclang -fembed-bitcode=all"
SOURCE = """
template <class T> T twice(T x) { return x + x; }
struct Shape { virtual int area(int n) { return twice(n) * twice(n + 1); } };
int total(Shape* shape, int n) { int sum = 0; while (n--) sum += shape->area(n); return sum; }
Shape* make() { return new Shape; }
"""


class Project:
    def __init__(self, root):
        self.folder, self.corpus = root / "build", root / "corpus"
        self.folder.mkdir()
        (self.folder / "a.cc").write_text(SOURCE)

    def run(self, line):
        return subprocess.check_output(shlex.split(line), cwd=self.folder)

    def extract(self, *lines, input_type="json", **settings):
        entries = [{"directory": str(self.folder), "command": line} for line in lines]
        (self.folder / "compile_commands.json").write_text(json.dumps(entries))
        with CancellationManager() as manager:
            build = read_build(self.folder, input_type)
            results = extract(build, self.corpus, manager, 2, ExtractOptions(**settings))
        return [result.outcome for result in results]

    def compile_module(self, name, clang=CLANG):
        arguments = (self.corpus / f"{name}.cmd").read_text().split("\0")
        files = ["-x", "ir", self.corpus / f"{name}.bc", "-o", "-"]
        return subprocess.check_output([clang, *arguments, *files])


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


def test_embedded_sections_are_what_objcopy_dumps(project):
    line = f"{CLANG} -Oz -g -ffunction-sections {EMBED} -c a.cc"
    project.run(line)
    assert project.extract(line) == [ExtractOutcome.EMBEDDED]
    objcopy = tools.find("llvm-objcopy", beside=CLANG)
    for section, suffix in ((".llvmbc", ".bc"), (".llvmcmd", ".cmd")):
        dumped = project.run(f"{objcopy} --dump-section={section}=- a.o copy.o")
        assert (project.corpus / f"a.o{suffix}").read_bytes() == dumped


@pytest.mark.parametrize("flags", ["-Oz -fPIC", "-O2 -g -Werror '-DPRICE=\"$1 \\\\$\"'"])
def test_a_recompiled_module_gives_the_object_that_the_source_gives(project, flags):
    line = f"{CLANG} {flags} -c a.cc"
    project.run(line)
    assert project.extract(line) == [ExtractOutcome.RECOMPILED]
    assert project.compile_module("a.o") == (project.folder / "a.o").read_bytes()


@pytest.mark.parametrize("lto", ["-flto", "-flto=thin -fwhole-program-vtables -Werror"])
def test_an_lto_object_gives_a_module_that_compiles_to_native_code(project, lto):
    line = f"{CLANG} -Oz {lto} -c a.cc"
    project.run(line)
    assert project.extract(line) == [ExtractOutcome.RECOMPILED]
    assert project.compile_module("a.o") == project.run(f"{CLANG} -Oz -c a.cc -o -")


def test_recompiling_writes_nothing_into_the_build(project):
    side_outputs = [
        "-MD -MF a.d -MJ a.json",
        "-Wp,-MMD,b.d --serialize-diagnostics a.dia",
        "-g -gsplit-dwarf -ftime-trace -fstack-usage",
        "--coverage -save-temps=obj -fsave-optimization-record -save-stats",
        "-fmodules -fmodules-cache-path=cache -fno-integrated-as",
    ]
    lines = [f"{CLANG} -Oz {flags} -c a.cc -o {n}.o" for n, flags in enumerate(side_outputs)]
    assert project.extract(*lines) == [ExtractOutcome.RECOMPILED] * len(lines)
    assert {path.name for path in project.folder.iterdir()} == {"a.cc", "compile_commands.json"}


def test_each_failure_has_its_outcome_and_the_rest_go_on(project):
    (project.folder / "broken.c").write_text("#error on purpose")
    (project.folder / "cut.o").write_bytes(b"\x7fELF.llvmbc")
    outcomes = {
        f"{CLANG} -c a.cc -o cut.o": ExtractOutcome.RECOMPILED,
        f"{CLANG} a.cc -lm -o program": ExtractOutcome.RECOMPILED,
        f"{CLANG} -c broken.c": ExtractOutcome.COMPILE_FAILED,
        f"{CLANG} -c absent.c": ExtractOutcome.COMPILE_FAILED,
        f"{CLANG} -fno-such-flag -c a.cc -o 1.o": ExtractOutcome.COMPILE_FAILED,
        "./absent-cc -c a.cc -o 2.o": ExtractOutcome.NO_COMPILER,
        f"{tools.find('llvm-size', beside=CLANG)} -c a.cc -o 3.o": ExtractOutcome.NOT_CLANG,
    }
    assert project.extract(*outcomes) == list(outcomes.values())


def test_no_module_is_an_error_that_spares_the_previous_corpus(project):
    project.extract(f"{CLANG} -c a.cc")
    (project.folder / "a.cc").write_text("#error on purpose")
    with pytest.raises(UserError, match=r"(?s)1 failed to compile \(first: a.cc\).*on purpose"):
        project.extract(f"{CLANG} -c a.cc")
    assert Description.read(project.corpus).modules == ["a.o"]


def test_a_second_run_lists_only_its_own_modules(project):
    lines = [f"{CLANG} {level} -c a.cc -o {level[1:]}.o" for level in ("-O2", "-Oz")]
    project.extract(*lines)
    outcomes = project.extract(*lines, cmd_filter=re.compile("^-Oz$"))
    assert outcomes == [ExtractOutcome.FILTERED, ExtractOutcome.RECOMPILED]
    assert Description.read(project.corpus).modules == ["Oz.o"]


def test_a_folder_of_objects(project):
    project.run(f"{CLANG} {EMBED} -c a.cc -o 1.o")
    project.run(f"{CLANG} -c a.cc -o 2.o")
    (project.folder / "3.o").write_bytes((project.folder / "1.o").read_bytes()[:-100])
    outcomes = project.extract(input_type="directory")
    assert outcomes == [
        ExtractOutcome.EMBEDDED,
        ExtractOutcome.NOT_EMBEDDED,
        ExtractOutcome.UNREADABLE,
    ]


def test_mach_o(project):
    project.run(f"{CLANG} --target=arm64-apple-macos11 -Oz {EMBED} -c a.cc")
    sections = EmbeddedSections("__LLVM,__cmdline", "__LLVM,__bitcode")
    assert project.extract(input_type="directory", sections=sections) == [ExtractOutcome.EMBEDDED]
    assert project.compile_module("a.o").startswith(b"\xcf\xfa\xed\xfe")


def test_distributed_thinlto_keeps_the_index(project):
    project.run(f"{CLANG} -Oz -fPIC -flto=thin -c a.cc -o a.bc")
    project.run(f"{tools.find('ld.lld', beside=CLANG)} -shared --thinlto-index-only a.bc")
    embed = "-mllvm -lto-embed-bitcode=post-merge-pre-opt"
    project.run(f"{CLANG} -Oz -fPIC {embed} -fthinlto-index=a.bc.thinlto.bc -c -x ir a.bc")
    assert project.extract(input_type="directory", distributed_thinlto=True) == [
        ExtractOutcome.EMBEDDED
    ]
    assert Description.read(project.corpus).has_thinlto
    index = (project.folder / "a.bc.thinlto.bc").read_bytes()
    assert (project.corpus / "a.o.thinlto.bc").read_bytes() == index
