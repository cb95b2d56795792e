"""Each kind of build is really built, and its link must be found with no help."""

import dataclasses
import json
import os
import subprocess
from pathlib import Path

import pytest

from compiler_opt.corpus import links
from compiler_opt.corpus.corpus import load
from compiler_opt.corpus.extract import extract
from compiler_opt.corpus.user_build import read_build
from compiler_opt.errors import UserError
from compiler_opt.link import link, sizes
from compiler_opt.link.link_plan import LinkPlan
from compiler_opt.link.spec import Archive, Object
from compiler_opt.report.build_lines import instructions

PROGRAM = {
    "main.c": "int part(int); int main(int n, char **v) { return part(n); }",
    "part.c": "int part(int x) { return x - 1; } int spare(int x) { return x / 7 + x * x; }",
}
ARM = "--target=thumbv7em-none-eabi -Oz"


class Project:
    def __init__(self, folder, manager, toolchain):
        self.folder, self.corpus = folder / "project", folder / "corpus"
        self.tools = manager, toolchain

    def write(self, files):
        for name, text in files.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(text)

    def shell(self, script):
        return subprocess.check_output(script, shell=True, cwd=self.folder, text=True)

    def learn(self, build=".", targets=(), **options):
        """The sentences. Checks that nothing in the project changes."""
        before = self._files()
        self.top = self.folder / build
        found = read_build(self.top, targets=targets)
        results = extract(found, self.corpus, self.tools[0])
        said = links.record(found, results, self.corpus, *self.tools, targets=targets, **options)
        assert self._files() == before
        self.plan = LinkPlan.read(self.corpus, {result.module for result in results})
        modules = load(self.corpus, links=False).modules
        command = self.tools[1].clang
        self.objects = {
            m.name: self.tools[0].run([command, *m.arguments(), "-o", "-"]) for m in modules
        }
        # The replayed links must take the fresh objects, so the built ones become unusable.
        self.built = [item.path for item in found.objects if item.path.exists()]
        return "\n".join(said)

    def _files(self):
        return {path: path.lstat().st_ctime_ns for path in self.folder.rglob("*")}

    def assert_same_images(self, *targets):
        assert sorted(recipe.target for recipe in self.plan.specs) == sorted(targets)
        for path in self.built:
            path.rename(f"{path}.aside")
        with link.images(*self.tools, self.objects, self.plan.specs) as images:
            built = [self.top / recipe.target for recipe in self.plan.specs]
            assert sizes.measure(*self.tools, images) == sizes.measure(*self.tools, built)
            for ours, theirs in zip(images, built, strict=True):
                assert self.shell(f"llvm-nm '{ours}'") == self.shell(f"llvm-nm '{theirs}'")
        for path in self.built:
            path.with_name(f"{path.name}.aside").rename(path)


@pytest.fixture
def project(tmp_path, toolchain, monkeypatch, request):
    monkeypatch.setenv("PATH", f"{toolchain.clang.resolve().parent}:{os.environ['PATH']}")
    # A manager keeps the environment in which it was made.
    return Project(tmp_path, request.getfixturevalue("manager"), toolchain)


def test_recursive_firmware_build_with_unknown_variables(project):
    project.write(
        {
            "Makefile": f"""
MAKEFLAGS += --no-print-directory
ifndef BOARD
$(error say which BOARD)
endif
O ?= out
export OUT := $(abspath $(O))
export CFLAGS = {ARM} -I$(OUT)
export CC
$(shell mkdir -p $(OUT); touch {project.folder}/stamp)
-include settings.mk
all: $(OUT)/board.o $(OUT)/main.o $(OUT)/fw.cmd
\t@$(MAKE) -sC drv
\t+@date > $(OUT)/log
\t@$(MAKE) -C image
settings.mk: ; touch $@
$(OUT)/gen: gen.c ; @$(CC) $< -o $@
$(OUT)/value.h: $(OUT)/gen ; @$< > $@
$(OUT)/main.o: main.c $(OUT)/value.h ; @$(CC) $(CFLAGS) -c $< -o $@
$(OUT)/board.o: boards/$(BOARD)/board.c ; @$(CC) $(CFLAGS) -c $< -o $@
$(OUT)/fw.cmd: fw.cmd.in ; @sed s/RAM/0x20000000/ $< > $@
""",
            "drv/Makefile": """
$(OUT)/libd.a: $(OUT)/both.o ; llvm-ar rcT $@ $?
$(OUT)/both.o: $(OUT)/burn.o $(OUT)/tick.o ; ld.lld -r $^ -o $@
$(OUT)/%.o: %.c ; $(CC) $(CFLAGS) -c $< -o $@
""",
            "image/Makefile": """
$(OUT)/fw: $(OUT)/main.o $(OUT)/board.o $(OUT)/libd.a
\t@if true; then (cd $(OUT) && $(LD) -T fw.cmd `echo main.o` board.o -L. -ld -o fw); fi
""",
            "fw.cmd.in": "SECTIONS { .text : { *(.text*) } .ram RAM : { *both.o(.data*) } }",
            "gen.c": 'int puts(const char *); int main(void) { puts("#define V 3"); }',
            "main.c": '#include "value.h"\nint burn(int); int _start(void) { return burn(V); }',
            "boards/pico/board.c": "int board = 1;",
            "boards/other/board.c": "int board[9];",
            "drv/burn.c": "int tick(void), in_ram = 1; int burn(int a) { return a + tick(); }",
            "drv/tick.c": "extern int board; int tick(void) { return board; }",
        }
    )
    project.shell("bear -- make BOARD=pico O=../elsewhere CC=clang LD=ld.lld")

    said = project.learn()

    assert "BOARD=pico" in said and "built file has" not in said
    project.assert_same_images(str(project.folder.with_name("elsewhere") / "fw"))
    assert project.plan.skipped_modules == ("gen.o",)


def test_link_flags_on_makes_command_line_and_a_generator(project):
    makefile = """
CC = clang -ffunction-sections
help: ; @echo make app
app: main.o part.o table.o ; $(CC) $(LDFLAGS) $^ -o $@
table.c: maker ; ./maker > $@
maker: maker.o ; $(CC) $^ -o $@
"""
    maker = 'int puts(const char *); int main(void) { puts("int table;"); }'
    project.write({**PROGRAM, "Makefile": makefile, "maker.c": maker})
    project.shell("bear -- make app")
    project.shell("rm app; make app LDFLAGS='-fuse-ld=lld -Wl,--gc-sections'")
    assert "only with --gc-sections" in project.learn()
    project.assert_same_images("app")
    assert project.plan.skipped_modules == ("maker.o",)

    command = "make app LDFLAGS=-Wl,-z,norelro,--hash-style=sysv"
    project.shell(f"rm app; {command}")
    assert "but the built file has" in project.learn()
    assert "but the built file has" not in project.learn(make_command=command)
    project.assert_same_images("app")
    for wrong, cause in {"ninja": "other than make", "make nothing": "No rule"}.items():
        with pytest.raises(UserError, match=cause):
            project.learn(make_command=wrong)

    line = instructions(project.corpus, project.tools[1].clang, build=project.folder).lines["Make"]
    assert line.endswith(' clang -ffunction-sections"')


def test_one_command_from_sources_and_assembly_to_a_program(project):
    start = ".globl _start\n_start: call TARGET\n"
    makefile = """
LEVEL = -O2
CFLAGS = $(LEVEL) -DTARGET=main -nostdlib -static
app: start.S main.c part.c ; clang $(CFLAGS) $^ -o $@
"""
    project.write({**PROGRAM, "start.S": start, "Makefile": makefile})
    project.shell("bear -- make LEVEL=-Oz")
    assert project.learn().startswith("Measuring your own link of app.")
    project.assert_same_images("app")


def test_kbuild_says_how_it_linked(project):
    project.write(PROGRAM)
    steps = {
        "main.o": "clang -Oz -c main.c",
        "part.o": "clang -Oz -c part.c",
        "lib.a": "rm -f lib.a; ar cDPrST lib.a part.o",
        "built-in.o": "rm -f built-in.o; ar cDPrsT built-in.o main.o lib.a",
        "image": "ld.lld -e main --whole-archive built-in.o -o image; true",
    }
    project.write({f".{name}.cmd": f"cmd_{name} := {text}\n" for name, text in steps.items()})
    project.shell(f"bear -- sh -c '{'; '.join(steps.values())}'")
    assert project.learn() == "Measuring your own link of image."
    project.assert_same_images("image")


def test_libtool_library_is_measured_once_and_the_line_works(project, tmp_path):
    project.write(
        {
            **PROGRAM,
            "try.c": PROGRAM["main.c"],
            "configure.ac": "AC_INIT(p, 1)\nAM_INIT_AUTOMAKE(foreign no-dependencies)\n"
            "AM_SILENT_RULES(yes)\nLT_INIT\nAC_CONFIG_FILES(Makefile)\nAC_OUTPUT\n",
            "Makefile.am": "lib_LTLIBRARIES = libpart.la\nlibpart_la_SOURCES = part.c\n"
            "bin_PROGRAMS = main\nnoinst_PROGRAMS = try\nLDADD = libpart.la\n",
        }
    )
    project.shell("libtoolize -q && aclocal && autoconf && automake -a 2>&1 && mkdir out")
    project.shell("cd out && ../configure CC=clang CFLAGS='-Oz -DA=1' && bear -- make")
    (project.folder / "Makefile.am").touch()  # So that even make -n runs Automake again.

    project.learn("out")

    project.assert_same_images(".libs/libpart.so.0.0.0", ".libs/main")
    assert project.plan.skipped_modules == ("part.o", "try.o")
    steps = instructions(tmp_path / "p", project.tools[1].clang, build=project.top)
    project.write({"configure": '#!/bin/sh\nprintf "%s\\n" "$@"'})
    flags, compiler = project.shell(f"cd {Path.cwd()}; " + steps.lines[steps.system]).splitlines()
    assert flags == "CFLAGS=-Oz -DA=1"
    assert compiler.endswith(f"compiler-opt-cc --policy_path={project.top}/../../p clang")


def test_gn_with_response_files_that_ninja_deleted(project, tmp_path):
    toolchain = """
declare_args() { cc_wrapper = "" }
toolchain("clang") {
  tool("cc") {
    command = "$cc_wrapper clang -Oz -c {{source}} -o {{output}}"
    outputs = [ "{{source_out_dir}}/{{source_name_part}}.o" ]
  }
  tool("alink") {
    rspfile = "{{output}}.rsp"
    rspfile_content = "{{inputs}}"
    command = "rm -f {{output}} && ar rcsT {{output}} @\\"$rspfile\\""
    outputs = [ "{{target_out_dir}}/lib{{target_output_name}}.a" ]
  }
  tool("link") {
    rspfile = "{{output}}.rsp"
    rspfile_content = "{{inputs_newline}}"
    command = "clang -o {{output}} -Wl,--start-group,@$rspfile,--end-group"
    outputs = [ "{{target_output_name}}" ]
  }
  tool("stamp") { command = "touch {{output}}" }
}
static_library("part") { sources = [ "part.c" ] }
executable("app") {
  sources = [ "main.c" ]
  deps = [ ":part" ]
}
"""
    settings = {".gn": 'buildconfig = "//c.gn"', "c.gn": 'set_default_toolchain("//:clang")'}
    project.write({**PROGRAM, **settings, "BUILD.gn": toolchain})
    project.shell("gn gen out --export-compile-commands && ninja -C out")

    assert project.learn("out") == "Measuring your own link of app."

    project.assert_same_images("app")
    assert len(project.plan.specs[0].modules) == 2
    steps = instructions(tmp_path / "p", project.tools[1].clang, build=project.top)
    commands = project.shell(
        f"(cd {Path.cwd()}; {steps.lines[steps.system]}) && gn gen out && ninja -C out -t commands"
    )
    assert commands.count("--policy_path=../../p clang -Oz") == 2


def test_multi_config_measures_what_was_built_for_size(project):
    text = "cmake_minimum_required(VERSION 3.20)\nproject(p C)\nadd_executable(app main.c part.c)"
    project.write({**PROGRAM, "CMakeLists.txt": text})
    project.shell(
        "cmake -B b -G 'Ninja Multi-Config' -DCMAKE_C_COMPILER=clang -DCMAKE_C_FLAGS_RELEASE=-Oz "
        "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON"
    )
    for built, targets, measured in [
        ("Debug", [], "Debug"),
        ("Release", [], "Release"),
        ("Release", ["Debug/app"], "Debug"),
    ]:
        project.shell(f"cmake --build b --config {built}")
        assert project.learn("b", targets) == f"Measuring your own link of {measured}/app."
        assert [measured in name for name in project.objects] == [True, True]
        steps = instructions(project.corpus, project.tools[1].clang, False, project.top, targets)
        assert steps.rebuild.endswith(f" --config {measured}")


@pytest.mark.parametrize("linker", ["ld.lld", "ld.bfd"])
def test_scripts_see_the_paths_of_the_real_link(project, linker):
    names = ["drv/burn", "thin/deep/a", "arch/start", "build/flash", "whole", "listed", "grouped"]
    files = {f"{name}.c": f"int {name.split('/')[-1]}(void) {{ return 1; }}" for name in names}
    project.write(files)
    top = project.folder
    patterns = ["*drv/libd.a:burn.o", "*:*deep/a.o", "arch/start.o", "build/flash.o"]
    patterns += [f"{top}/whole.o", "*listed.o", "*libg.a:"]
    sections = [f".s{n} {n + 1}M : {{ {each}(.text*) }}" for n, each in enumerate(patterns)]
    script = f"INPUT(build/flash.o) GROUP(-lg) SECTIONS {{ {' '.join(sections)} }}"
    project.write({"x.cmd": script, "inputs": "listed.o"})
    steps = [f"clang -Oz -c {name}.c -o {name}.o" for name in names]
    steps += ["ar rc drv/libd.a drv/burn.o", "ar rcT thin/t.a thin/deep/a.o"]
    steps += ["ar rc build/libg.a grouped.o"]
    steps += [
        f"clang -nostdlib -static -fuse-ld={linker[3:]} -L{top}/build -T{top}/x.cmd -e start "
        f"-Wl,-uburn,-ua,-ugrouped arch/start.o {top}/whole.o -Wl,@inputs -Ldrv -ld thin/t.a -o fw"
    ]
    project.write({"Makefile": "all:\n" + "".join(f"\t{step}\n" for step in steps)})
    project.shell("bear -- make")
    assert "0000000000500000 T whole" in project.shell("llvm-nm fw")

    assert project.learn() == "Measuring your own link of fw."

    assert len(project.plan.specs[0].modules) == len(names)
    for archive in ("drv/libd.a", "thin/t.a", "build/libg.a"):
        (top / archive).unlink()
    project.assert_same_images("fw")


def test_an_lto_link_keeps_its_threads_and_can_run_under_a_launcher(project):
    makefile = "app: main.o part.o ; $(CC) $(CFLAGS) $(LDFLAGS) $^ -o $@"
    project.write({**PROGRAM, "Makefile": makefile})
    project.shell("bear -- make CC=clang CFLAGS='-Oz -flto=thin' LDFLAGS=-fuse-ld=lld")
    project.learn()
    [recipe] = project.plan.specs
    assert recipe.linker.endswith("ld.lld") and "--threads=1" not in recipe.arguments
    assert "--plugin-opt=thinlto" in recipe.arguments

    log = project.folder / "log"
    launcher = ("sh", "-c", f'echo "$0" > {log}; exec "$0" "$@"')
    launched = dataclasses.replace(recipe, launcher=launcher)
    assert link.link(*project.tools, project.objects, [launched]).size
    assert log.read_text() == f"{recipe.linker}\n"
    LinkPlan((launched,)).write(project.corpus)
    assert LinkPlan.read(project.corpus, project.objects).specs == (recipe,)


def test_a_plan_without_paths_still_opens_and_links(project):
    project.write({**PROGRAM, "Makefile": "all: main.o part.o"})
    project.shell("bear -- make CC=clang")
    assert "make -n shows none" in project.learn()
    members = [{"module": "part.o"}]
    stored = {
        "target": "app",
        "linker": str(project.tools[1].linker),
        "directory": str(project.folder),
        "arguments": ["-emain", {"module": "main.o"}, {"archive": "libp.a", "members": members}],
        "files": [],
        "without_lto": False,
    }
    fields = {"version": 1, "links": [stored], "skipped_modules": []}
    (project.corpus / "links.json").write_text(json.dumps(fields))

    [recipe] = LinkPlan.read(project.corpus, project.objects).specs

    assert recipe.arguments[1:] == (Object("main.o"), Archive("libp.a", (Object("part.o"),)))
    project.shell("ld.lld -emain main.o part.o -o app")
    [built] = sizes.measure(*project.tools, [project.folder / "app"])
    assert link.link(*project.tools, project.objects, [recipe]).size == built.total
