import json
import shutil

import pytest

from compiler_opt.corpus import links
from compiler_opt.corpus.combine import combine
from compiler_opt.corpus.corpus import load
from compiler_opt.corpus.extract import extract
from compiler_opt.corpus.user_build import read_build
from compiler_opt.errors import UserError
from compiler_opt.link import link, sizes
from compiler_opt.link.image import symbol_id
from compiler_opt.testing import projects

SOURCES = {
    "main.c": "int core(int), shared(int); int main(int n, char **v) { return core(shared(n)); }",
    "core.c": """
        extern volatile int table;
        __attribute__((noinline)) int left(int x) { return x * table + 77 * table; }
        __attribute__((noinline)) int right(int x) { return x * table + 77 * table; }
        int core(int x) { return left(x) + right(x + 1); }
        int unused(int x) { return x / table; }
    """,
    "shared.c": "int shared(int x) { return x * 3; }",
}
OTHER_FILES = {
    "table.s": '.data\n.globl table\ntable: .long 5\n.section .note.GNU-stack,"",%progbits\n',
    "check.c": "int core(int); int main(void) { return core(1); }",
    "CMakeLists.txt": """
        cmake_minimum_required(VERSION 3.16)
        project(p C ASM)
        add_library(core STATIC core.c table.s)
        add_library(shared SHARED shared.c)
        add_executable(app main.c)
        target_link_libraries(app core shared -s -Wl,-Map=app.map -Wl,--dependency-file,app.d)
        add_executable(core_test check.c)
        target_link_libraries(core_test core)
    """,
}
LINK = "main.c.o core.c.o shared.c.o table.s.o -o app"


class Project:
    """A build folder with its corpus."""

    def __init__(self, folder, manager, toolchain):
        self.folder, self.corpus = folder / "build", folder / "corpus"
        self.source = folder / "source"
        self.tools = manager, toolchain
        self.clang = toolchain.clang
        self.folder.mkdir()

    def shell(self, script):
        self.tools[0].run(["sh", "-c", script], cwd=self.folder, env={"CC": str(self.clang)})

    def cmake(self, generator, *options):
        self.source.mkdir()
        for name, text in {**SOURCES, **OTHER_FILES}.items():
            (self.source / name).write_text(text)
        self.shell(
            f"cmake ../source -G '{generator}' -DCMAKE_EXPORT_COMPILE_COMMANDS=ON "
            f"-DCMAKE_C_FLAGS='{' '.join(projects.FLAGS)}' {' '.join(options)}"
        )

    def by_hand(self, sources=SOURCES, flags=projects.FLAGS, built=True):
        projects.write_build(self.folder, sources, flags, self.clang)
        (self.folder / "table.s").write_text(OTHER_FILES["table.s"])
        self.shell("$CC -c table.s -o table.s.o")
        if built:
            for entry in json.loads((self.folder / "compile_commands.json").read_text()):
                self.tools[0].run(entry["arguments"], cwd=self.folder)

    def ninja(self, *commands):
        steps = (f"build step{n}: run main.c\n  step = {c}\n" for n, c in enumerate(commands))
        (self.folder / "build.ninja").write_text("rule run\n  command = $step\n" + "".join(steps))

    def learn(self, *commands, targets=()):
        """The sentences. Checks that the build folder stays as it is."""
        before = self._files()
        if not self.corpus.exists():
            self.build = read_build(self.folder)
            self.results = extract(self.build, self.corpus, self.tools[0])
        given = [links.GivenLink(command, self.folder) for command in commands]
        said = links.record(self.build, self.results, self.corpus, *self.tools, given, targets)
        assert self._files() == before
        return "\n".join(said)

    def _files(self):
        return {path: path.stat().st_mtime_ns for path in self.folder.rglob("*")}

    @property
    def programs(self):
        return load(self.corpus).programs

    def objects(self, program):
        return {
            module.name: self.tools[0].run([self.clang, *module.arguments(), "-o", "-"])
            for module in program.modules
        }

    def linked(self, program):
        return link.link(*self.tools, self.objects(program), program.links)

    def built_size(self, *names):
        return sum(s.total for s in sizes.measure(*self.tools, [self.folder / n for n in names]))


@pytest.fixture
def project(tmp_path, manager, toolchain):
    return Project(tmp_path, manager, toolchain)


@pytest.mark.parametrize(
    ("generator", "option"),
    [
        ("Ninja", "-DCMAKE_NINJA_FORCE_RESPONSE_FILE=ON"),
        ("Unix Makefiles", "-DCMAKE_EXE_LINKER_FLAGS=-fuse-ld=lld"),
    ],
)
def test_cmake_links_give_the_built_sizes(project, generator, option):
    project.cmake(generator, option)
    said = project.learn()
    assert "link of app fails" in said
    assert "table.s.o" in said

    project.shell("cmake --build .")
    said = project.learn()

    assert said.splitlines() == [
        "Measuring your own link of libshared.so, app.",
        "Left out as tests, examples, build tools or unused: core_test, with 1 module.",
    ]
    [program] = project.programs
    linked = project.linked(program)
    assert linked.size == project.built_size("app", "libshared.so")
    assert {symbol_id(b"core"), symbol_id(b"shared")} <= linked.layout.keys()

    project.learn(targets=["core_test"])
    assert [(p.name, len(p.modules)) for p in project.programs] == [("core_test", 2)]
    project.learn(targets=["core"])
    assert [(p.links, len(p.modules)) for p in project.programs] == [((), 1)]
    with pytest.raises(UserError, match=r"named ap\. Choose from: .*app"):
        project.learn(targets=["ap"])


def test_unbuilt_folder_with_a_thin_archive_as_meson_packs_it(project):
    project.by_hand(built=False)
    steps = (
        "rm -f libcore.a && ar csrDT libcore.a core.c.o table.s.o",
        f"{project.clang} -shared -o libs.so shared.c.o -Wl,-soname,libs.so",
        f"{project.clang} -o app main.c.o -L. -Wl,--start-group -lcore libs.so -Wl,--end-group",
    )
    project.ninja(*steps)

    assert project.learn() == "Measuring your own link of libs.so, app."

    project.by_hand()
    project.shell(" && ".join(steps))
    assert project.linked(*project.programs).size == project.built_size("app", "libs.so")


@pytest.mark.parametrize("mode", ["rcs", "rcsT"])
def test_given_link_with_an_archive_that_is_only_on_disk(project, mode):
    project.by_hand()
    (project.folder / "inputs").write_text("main.c.o -L . -lcore")
    command = "gcc @inputs sha*.o -Xlinker -Map -Xlinker app.map -o app > log 2>&1"
    project.shell(f"ar {mode} libcore.a core.c.o table.s.o && {command}")

    assert project.learn(command) == "Measuring your own link of app."

    [program] = project.programs
    assert len(program.modules) == 3
    assert project.linked(program).size == project.built_size("app")


def test_given_command_from_sources_to_program(project):
    project.by_hand(built=False)
    command = f"{project.clang} {' '.join(projects.FLAGS)} main.c core.c shared.c table.s.o"
    project.shell(command)
    assert project.learn(command) == "Measuring your own link of a.out."
    assert project.linked(*project.programs).size == project.built_size("a.out")


def test_firmware_with_a_script_that_places_a_file_by_name(project):
    sources = {**SOURCES, "shared.c": SOURCES["shared.c"] + "volatile int table = 5;"}
    project.by_hand(sources, ["--target=thumbv7em-none-eabi", "-Oz", "-ffunction-sections"])
    (project.folder / "flash.ld").write_text(
        "ENTRY(main) SECTIONS { .boot 0x1000 : { *shared.c.o(.text*) } .text : { *(.text*) } }"
    )
    command = (
        f"{project.tools[1].linker} -Tflash.ld --gc-sections main.c.o core.c.o shared.c.o -o fw"
    )
    project.shell(command)

    project.learn(command)

    linked = project.linked(*project.programs)
    assert linked.size == project.built_size("fw")
    assert linked.layout[symbol_id(b"shared")].address == 0x1000
    (project.folder / "flash.ld").unlink()
    assert "flash.ld, which is gone" in load(project.corpus).link_warnings[0]


def test_bad_given_commands(project):
    project.by_hand()
    for command, message in {
        f"{project.clang} main.c.o -o app": "(?s)link of app fails.*undefined",
        f"{project.clang} table.s.o -o app": "uses no object",
        f"{project.clang} --no-such-flag {LINK}": "(?s)cannot be read.*no-such-flag",
        f"{project.clang} 'main.c.o": "cannot be read",
        f"{project.clang} $(cat list)": "runs other commands",
        "make app": "links nothing",
    }.items():
        with pytest.raises(UserError, match=message):
            project.learn(command)


def test_modules_outside_the_links_and_corpora_that_move(project, tmp_path):
    project.by_hand({**SOURCES, "extra.c": "int extra(void) { return 4; }"})
    assert "Your own link is not known" in project.learn()
    assert [program.links for program in project.programs] == [()]

    assert "1 module outside that by the standard link" in project.learn(f"{project.clang} {LINK}")
    size = project.linked(project.programs[0]).size

    shutil.copytree(project.corpus, tmp_path / "all" / "part")
    combine(tmp_path / "all")
    program, rest = load(tmp_path / "all").programs
    assert (program.name, rest.name) == ("part/app", "part/other modules")
    assert project.linked(program).size == size

    shutil.rmtree(project.folder)
    assert not any(program.links for program in project.programs)
    for content, message in {'{"version": 99}': "version 99", "[": "cannot be read"}.items():
        (project.corpus / "links.json").write_text(content)
        with pytest.raises(UserError, match=message):
            load(project.corpus)


def test_a_library_is_not_measured_by_its_small_tool_or_its_tests(project):
    bulk = "".join(f"int f{n}(int x) {{ return x * {n} + {n}; }}\n" for n in range(200))
    project.by_hand({**SOURCES, "bulk.c": bulk})
    pack = "ar qc libcore.a core.c.o shared.c.o bulk.c.o table.s.o"

    project.ninja(pack, f"{project.clang} main.c.o libcore.a -o tool")
    assert "of libcore.a goes into tool" in project.learn()
    assert [(p.links, len(p.modules)) for p in project.programs] == [((), 4)]
    assert project.learn(targets=["tool"]) == "Measuring your own link of tool."

    project.ninja(pack, f"{project.clang} main.c.o libcore.a -o unittests")
    project.learn()
    assert [(p.links, len(p.modules)) for p in project.programs] == [((), 3)]

    project.ninja(f"{project.clang} bulk.c.o {LINK}_test")
    assert project.learn() == "Measuring your own link of app_test."


def test_an_lto_build_can_be_linked_with_lto_and_without(project):
    project.by_hand(flags=["-Oz", "-flto=thin"])
    project.learn()
    assert "the standard link is without LTO" in load(project.corpus).warnings()[0]
    said = project.learn(f"{project.clang} -flto=thin -fuse-ld=lld {LINK}")
    assert said == "Measuring your own link of app (with LTO)." and project.programs[0].uses_lto
    assert [spec.name for spec in project.programs[0].links] == ["app (without LTO)"]
