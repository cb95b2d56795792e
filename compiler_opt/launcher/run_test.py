"""What plain clang builds, the launcher builds."""

import os
import pty
import subprocess
import sys

import pytest

from compiler_opt.policy.directory import PolicyDirectory
from compiler_opt.policy.scope import Scope

# The heuristic inlines `f`, and nothing is left of it.
NEEDS_INLINING = "void use(int);" + (
    "static inline void f(int n) { if (n %% 2 == 0) { %s; use(n); use(n + 1); use(n * n); } }"
    "void g(void) { f(1); } void h(void) { f(3); }"
)
EAGERLY_INLINED = """void use(char *);
__attribute__((%s)) void s(void) { char b[900]; use(b); use(b); }
void f(void) { char c[900]; use(c); s(); use(c); }"""


def write(project, text, name="a.c"):
    (project.folder / name).write_text(text)


@pytest.mark.parametrize(
    ("statement", "cause"),
    [
        ('__asm__ volatile("" :: "i"(n))', "constraint 'i'"),
        ('extern void bad(void) __attribute__((error("bad size"))); bad()', "bad size"),
    ],
)
@pytest.mark.parametrize("source", ["a.c", "-x c - < a.c"])
def test_a_compile_that_needs_the_heuristic_runs_again(project, statement, cause, source):
    write(project, NEEDS_INLINING % statement)
    project.keep_calls("a.c")
    said = project.succeed(f"$L clang -Oz -o ours.o -c {source}").stderr
    assert said.count("\n") == 1 and "ours.o fails with the policy" in said and cause in said
    assert project.read("ours.o") == project.compile("clang", source=source)


def test_a_frame_limit_that_only_the_policy_breaks(project):
    write(project, EAGERLY_INLINED % "")
    flags = "-Werror -Wframe-larger-than=1024"
    assert "stack frame size" in project.succeed(f"$L clang -Oz {flags} -c a.c").stderr
    assert project.read("a.o") == project.compile("clang", flags, "a.c")


@pytest.mark.parametrize(
    "command",
    [
        "ulimit -n 32; $L clang -Oz -c m1.cc",
        "$L clang -Oz -c m1.cc <&- >&- 2>&-",
        "TMPDIR=/no/such $L clang -Oz -c m1.cc",
        "TMPDIR=m0.cc $L clang -Oz -c m1.cc",
        "$L clang -Oz -c m1.cc 231< m0.cc",
        """printf %s "-Oz -c m1.cc -DWHO=it's" > args; $L clang @args""",
        "echo -Oz -c m1.cc | iconv -t utf-16 > args; $L clang @args",
        "$L clang @<(echo -Oz -c m1.cc)",
        "echo -Oz > small.cfg; $L clang --config=./small.cfg -c m1.cc",
    ],
)
def test_the_policy_applies_wherever_clang_works(project, command):
    assert project.succeed(command).stderr == ""
    assert project.read("m1.o") == project.compile("$L clang") != project.compile("clang")


@pytest.mark.parametrize("limit", [7, 10, 13, 16])
def test_too_few_descriptors_cost_the_policy_at_most_and_not_in_silence(project, limit, tmp_path):
    ours, plain = project.compile("$L clang"), project.compile("clang")
    said = project.succeed(f"ulimit -n {limit}; $L clang -Oz -c m1.cc").stderr
    assert project.read("m1.o") == (plain if "warning" in said else ours)
    assert said.count("\n") <= 1 and not any((tmp_path / "tmp").iterdir())


def test_a_terminal_still_gets_colors(project, monkeypatch):
    write(project, "int f(void) { 1; return 0; }")
    monkeypatch.setenv("TERM", "xterm")
    ours, theirs = pty.openpty()
    subprocess.run(["bash", "-ec", "$L clang -Oz -c a.c"], cwd=project.folder, stderr=theirs)
    assert b"\x1b[" in os.read(ours, 4096)
    os.close(ours), os.close(theirs)


@pytest.mark.parametrize(
    "text",
    [
        EAGERLY_INLINED % 'section(".ramfunc")',
        (EAGERLY_INLINED % "").replace("void f", '__attribute__((section(".ramfunc"))) void f'),
        '#pragma clang section text=".ramfunc"\n' + EAGERLY_INLINED % "",
    ],
)
@pytest.mark.parametrize("clang", ["clang", "clang-19", "ccache clang"])
def test_a_module_with_a_function_in_its_own_section_stays_plain(project, text, clang):
    write(project, text)
    assert project.succeed(f"$L {clang} -Oz -c a.c").stderr == ""
    assert project.read("a.o") == project.compile(clang, source="a.c")
    assert sorted(path.name for path in project.folder.glob("a*")) == ["a.c", "a.o"]


def test_among_several_sources_only_that_one_stays_plain(project):
    write(project, EAGERLY_INLINED % 'section(".ramfunc")')
    assert project.succeed("$L clang -Oz -c a.c m1.cc").stderr == ""
    assert project.read("a.o") == project.compile("clang", source="a.c")
    assert project.read("m1.o") == project.compile("$L clang")


@pytest.mark.parametrize(
    "exclusion",
    [
        {"exclude_files": ("m1.*",)},
        {"exclude_functions": ("^use_1_3$",)},
        {"plain_modules": {"another/folder/m1.cc.o": "m1.cc"}},
    ],
)
def test_excluded_code_is_safe_from_the_model_and_from_exceptions(project, exclusion):
    project.keep_calls("m1.cc", **exclusion)
    assert project.compile("$L clang") == project.compile("clang")
    assert project.compile("$L clang", source="m2.cc") != project.compile("clang", source="m2.cc")


def test_hot_functions_keep_the_heuristics_decisions(project):
    big = "effect(x) * effect(x + 1) * effect(x + 2) * effect(x + 3)"
    write(
        project,
        f"int effect(int); int for_hot(int x) {{ return {big}; }}\n"
        f"int for_cold(int x) {{ return -{big}; }}\n"
        "int hot(int x) { return for_hot(x) + 1; } int cold(int x) { return for_cold(x) + 1; }",
    )
    profile = (
        "hot\n24\n1\n1000000\n\nfor_hot\n24\n1\n1000000\n\ncold\n24\n1\n0\n\nfor_cold\n24\n1\n0\n"
    )
    write(project, profile, "counts.txt")
    project.succeed("llvm-profdata-22 merge counts.txt -o counts")

    def functions(compiler):
        flags = "-Oz -Werror -fprofile-use=counts -S -emit-llvm -o -"
        text = project.succeed(f"{compiler} {flags} a.c").stdout
        bodies = (each.partition("\n}")[0] for each in text.split("\ndefine ")[1:])
        return {body.split("@")[1].split("(")[0]: body.count(" call ") for body in bodies}

    plain, ours = functions("clang"), functions("$L clang")
    assert ours["hot"] == plain["hot"] and ours["cold"] != plain["cold"]


@pytest.mark.parametrize(
    ("flags", "message", "applies"),
    [
        ("-O2", "made for -Oz, not -O2", False),
        ("-Os", "made for -Oz, not -Os", False),
        ("-Oz -Xclang -O2", "made for -Oz, not -O2", False),
        ("-Oz --target=aarch64-linux-gnu", "not aarch64-unknown-linux-gnu", False),
        ("-Oz", "made with clang 1.2.3, not 22", True),
    ],
)
def test_a_difference_from_what_it_was_made_for_is_told_once_per_build(
    project, flags, message, applies
):
    made_for = Scope(["-Oz"], ["x86_64-unknown-linux-gnu"], "1.2.3")
    PolicyDirectory(project.policy).write(PolicyDirectory(project.policy), made_for)
    make = f'make -s -B -j2 m0.o m1.o m2.o CXX="$L clang++" CXXFLAGS="{flags}"'
    for _ in range(2):
        said = project.succeed(make).stderr
        assert said.count("\n") == 1 and message in said
    assert (project.read("m1.o") != project.compile("clang++", flags)) == applies


def test_a_policy_without_a_record_is_for_size(project):
    assert project.compile("$L clang", "-O2") == project.compile("clang", "-O2")
    assert project.compile("$L clang", "-Os") != project.compile("clang", "-Os")
    (project.policy / "policy.json").unlink()
    version_1 = '{"version": 1, "level": "-Oz", "use_model": true, "heuristic_modules": {},'
    (project.policy / "exceptions.json").write_text(version_1 + '"inline": [], "keep_call": []}')
    assert project.compile("$L clang", "-Os") == project.compile("clang", "-Os")
    assert project.compile("$L clang") != project.compile("clang")


def test_works_in_a_python_without_the_newer_system_calls(project):
    """conda-forge's has neither `memfd_create` nor `posix_spawn`'s `setsid`."""
    write(
        project,
        "import os\nfrom compiler_opt.launcher.main import main\ndel os.memfd_create\n"
        "spawn = os.posix_spawnp\n"
        "os.posix_spawnp = lambda *a, setsid=False, **k: 1 / 0 if setsid else spawn(*a, **k)\n"
        "main()",
        "older.py",
    )
    older = f"{sys.executable} older.py --policy_path={project.policy} clang"
    assert project.compile(older) == project.compile("$L clang")


@pytest.mark.parametrize(
    "command",
    [
        "echo '#define X 1' | {} clang -Oz -include /dev/stdin -c a.c -o out.o",
        "{} clang -Oz -include <(echo '#define X 1') -c a.c -o out.o",
        "{} clang -Oz -c -x c /dev/null; mv null.o out.o",
        "{} clang -Oz --optimize=2 -c m1.cc -o out.o",
        "mkfifo f.c; cat a.c > f.c & {} clang -Oz -DX -c f.c -o out.o; rm f.c",
        "{} clang -Oz -DX a.c -nostdlib -Wl,-e,f,--unresolved-symbols=ignore-all -o out.o",
        "clang -Oz -DX -c a.c; {} ld.lld-22 -r -x -S a.o -o out.o",
    ],
)
def test_odd_inputs_give_what_they_give_plain_clang(project, command, tmp_path):
    write(project, "#ifndef X\n#error\n#endif\n" + EAGERLY_INLINED % 'section("ram")')
    project.succeed(command.format(""))
    plain = project.read("out.o")
    project.succeed("rm out.o; " + command.format("$L"))
    assert project.read("out.o") == plain and not any((tmp_path / "tmp").iterdir())


def test_output_that_cannot_be_written_is_an_error(project):
    assert "No space left" in project.fail("$L clang -Oz -S m1.cc -o - > /dev/full")


def test_firmware_for_lto_stays_plain_under_a_policy_that_never_saw_its_link(project):
    flags = "--target=thumbv7em-none-eabi -flto"
    assert "never checked" in project.succeed(f"$L clang -Oz {flags} -c m1.cc").stderr
    assert project.read("m1.o") == project.compile("clang", flags)


def test_a_database_that_recorded_the_launchers_options_still_extracts(project):
    project.succeed("$L clang -Oz -MJ entry -c m1.cc; echo [$(sed 's/,$//' entry)] > again.json")
    assert (
        "1 of 1 entries" in project.succeed("extract_ir --input again.json --output_dir c").stdout
    )
    assert b"inliner" not in project.read("c/m1.o.cmd")


def test_under_strict_a_compile_that_fails_with_the_policy_leaves_no_object(project):
    project.script(
        "picky", 'case "$*" in *m1.cc*-enable-ml-inliner*) exit 1;; esac; exec clang "$@"'
    )
    assert "so it is built without" in project.succeed("$L ./picky -Oz -c m1.cc").stderr
    for _ in range(2):
        assert "--strict does not allow" in project.fail("$L --strict ./picky -Oz -c m1.cc")
        assert not (project.folder / "m1.o").exists()
    assert project.compile("$L --strict clang") == project.compile("$L clang")
