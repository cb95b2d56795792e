"""A corpus outlives its build, and the files that its commands name."""

import shutil
from pathlib import Path

import pytest

from compiler_opt.clang import tools
from compiler_opt.corpus import links
from compiler_opt.corpus.corpus import load
from compiler_opt.corpus.extract import extract
from compiler_opt.corpus.user_build import read_build
from compiler_opt.testing import commands, projects

FILES = {
    "list.txt": "fun:_Z5ofteni\n",
    "samples.txt": "_Z7use_0_0i:1000:10\n 0: 1000\n",
    "counts.txt": ":ir\nunrelated\n1\n1\n1\n",
    "blocks.txt": "v1\nf main\nc 0\n",
    "overlay.yaml": '{"version": 0, "roots": []}',
    "empty.txt": "",
    "common.h": "int effect(int);",
}


@pytest.fixture
def built(manager, toolchain, tmp_path):
    """Builds with some flags and extracts. Returns the build's object."""

    def build(flags):
        folder = tmp_path / "build"
        words = ["-Oz", "-w", *flags.format(folder=folder).split()]
        projects.write_build(folder, projects.sources(1), words)
        for name, text in FILES.items():
            (folder / name).write_text(text)
        profdata = tools.find("llvm-profdata", beside=toolchain.clang)
        manager.run([profdata, "merge", "counts.txt", "-o", "counts.profdata"], cwd=folder)
        manager.run([toolchain.clang, "-Oz", "-xc++-header", "common.h", "-opch"], cwd=folder)
        extract(read_build(folder), tmp_path / "corpus", manager)
        return manager.run([toolchain.clang, *words, "-c", "m0.cc", "-o", "-"], cwd=folder)

    return build


@pytest.fixture
def compiled(manager, toolchain, tmp_path):
    """The corpus's object, and its warnings."""

    def compile_module():
        corpus = load(tmp_path / "corpus")
        command = [toolchain.clang, *corpus.modules[0].arguments(), "-o", "-"]
        return manager.run(command, cwd=manager.scratch), corpus.warnings()

    return compile_module


@pytest.mark.parametrize(
    "flags",
    [
        "-include-pch pch --sysroot={folder} -ivfsoverlay overlay.yaml",
        "-working-directory {folder} --warning-suppression-mappings=empty.txt",
        "-fsanitize=undefined -fsanitize-trap=undefined -fsanitize-ignorelist=list.txt",
    ],
)
def test_what_only_the_front_end_needs_is_not_missed(built, compiled, tmp_path, flags):
    original = built(flags)
    shutil.rmtree(tmp_path / "build")
    assert compiled() == (original, [])


@pytest.mark.parametrize(
    ("flags", "name"),
    [
        ("-fprofile-use={folder}/counts.profdata", "counts.profdata"),
        ("-fprofile-sample-use=samples.txt", "samples.txt"),
        ("-fbasic-block-sections=list=blocks.txt", "blocks.txt"),
        ("-fsanitize-coverage=trace-pc,func -fsanitize-coverage-allowlist=list.txt", "list.txt"),
    ],
)
def test_what_steers_the_optimizer_is_found_or_named(built, compiled, tmp_path, flags, name):
    built(flags)
    in_place, warnings = compiled()
    assert not warnings

    (tmp_path / "build").rename(tmp_path / "elsewhere")
    without, [warning] = compiled()
    assert without.startswith(b"\x7fELF") and f"{name}, which is gone" in warning

    shutil.copy(tmp_path / "elsewhere" / name, tmp_path / "corpus")
    assert compiled() == (in_place, [])


def test_a_lost_link_gives_way_to_the_standard_one(manager, toolchain, policy_dir, tmp_path):
    build = read_build(projects.write_build(tmp_path / "build", projects.sources(1)))
    results = extract(build, tmp_path / "corpus", manager)
    given = links.GivenLink(f"{toolchain.clang} m0.cc.o -o app", tmp_path / "build")
    links.record(build, results, tmp_path / "corpus", manager, toolchain, [given])
    assert load(tmp_path / "corpus").programs[0].links
    shutil.rmtree(tmp_path / "build")
    moved = Path(shutil.move(tmp_path / "corpus", tmp_path / "moved"))

    finished = commands.succeed(
        "compiler-opt evaluate",
        data_path=moved,
        policy_path=policy_dir,
        output_dir=tmp_path / "out",
    )

    assert "the link of app needs" in finished.stderr and "standard link" in finished.stderr
    assert "smaller" in finished.stdout
