"""The choices beyond inlining, as a build gets them through the launcher."""

import json
import shutil
from pathlib import Path

import pytest

from compiler_opt.clang import allocation_order, machine_code
from compiler_opt.clang.size_options import FEWEST_JUMPS
from compiler_opt.policy.directory import PolicyDirectory
from compiler_opt.policy.exceptions import Exceptions
from compiler_opt.testing import commands, loops, projects
from compiler_opt.testing.commands import QUICK

FLAGS = " ".join(projects.FLAGS[1:])
# With more workers, the trials per step follow the measured compile times.
REPEATABLE = {"gin_bindings": QUICK, "num_workers": 1}
NEW_FUNCTION = "int added(int *p) { int s = 0; while (*p) s += effect(*p++); return s; }\n"


@pytest.fixture(scope="module")
def shrunk(tmp_path_factory):
    folder = tmp_path_factory.mktemp("choices")
    build = projects.write_build(folder / "build", loops.sources())
    flags = {"input": build, "output_dir": folder / "small", **REPEATABLE}
    kinds = ("levels", "options", "passes", "registers")
    said = commands.succeed("compiler-opt shrink", kinds=",".join(kinds), **flags).stdout
    assert all(f" by {kind}" in said for kind in kinds)
    assert "by inlining" not in said
    return folder / "small"


@pytest.fixture
def project(project, shrunk):
    shutil.rmtree(project.policy)
    shutil.copytree(shrunk / "saved_policy", project.policy)
    projects.write_build(project.folder, loops.sources())
    project.script("counted", 'echo "$@" >> runs; exec clang "$@"')
    return project


def measured(shrunk, name="loops0.c.o"):
    return (shrunk / "objects/policy" / name).read_bytes()


def runs_that_skip(project):
    return [line for line in project.read("runs").decode().splitlines() if "-opt-bisect=" in line]


def function(project, name):
    listing = project.succeed(f"llvm-objdump-22 -dr -j .text.{name} out.o").stdout
    assert f"<{name}>:" in listing
    return listing


def test_the_object_is_the_measured_one_after_one_quiet_run(project, shrunk):
    assert project.compile("$L ./counted", FLAGS, "loops0.c") == measured(shrunk)
    [run] = runs_that_skip(project)
    assert "-opt-bisect-verbose=0" in run


def test_debug_information_needs_no_second_run(project, shrunk):
    made = project.compile("$L ./counted", f"{FLAGS} -g", "loops0.c")
    assert machine_code.digest(made) == machine_code.digest(measured(shrunk))
    assert len(runs_that_skip(project)) == 1


@pytest.mark.parametrize("compiler", ["$L clang", "$L ccache clang"])
def test_after_an_edit_the_other_functions_keep_their_code(project, compiler):
    names = [f"{kind}_{n}" for kind in ("scan", "sort", "pick", "calls") for n in (0, 2, 4)]
    project.compile(compiler, FLAGS, "loops0.c")
    before = [function(project, name) for name in names]
    source = project.folder / "loops0.c"
    edit = f"{NEW_FUNCTION}#warning edited\nstatic unsigned mix_0"
    source.write_text(source.read_text().replace("static unsigned mix_0", edit))
    for _ in range(2):
        said = project.succeed(f"{compiler} -Oz {FLAGS} -c loops0.c -o out.o").stderr
        assert said.count("warning: edited") == 1 and "BISECT" not in said
        assert [function(project, name) for name in names] == before


@pytest.mark.parametrize("flags", ["-flto", "-flto -Wl,--lto-partitions=3", "-flto=thin"])
def test_the_allocator_of_a_link_never_shares_the_channel(project, flags):
    """With the last, the link has a module of each kind."""
    merged = {"program/program.lto.o": "ld-temp.o"}
    options = dict.fromkeys(merged, (allocation_order.OPTION,))
    directory = PolicyDirectory(project.policy)
    shutil.copytree(project.policy, inner := project.folder / "inner")
    PolicyDirectory(inner).write_exceptions(Exceptions(model_modules=merged, options=options))
    directory.write_for_lto(PolicyDirectory(inner), PolicyDirectory(inner))
    project.succeed(f"clang -Oz -flto -c loops?.c; clang -Oz {flags.split()[0]} -c main.c")
    link = f"clang -Oz -fuse-ld=lld {flags.replace('=thin', '')} *.o -o program; ./program"
    assert project.succeed(f"$L {link}").stdout == project.succeed(link).stdout


def test_an_error_is_shown_once_and_leaves_no_object(project):
    (project.folder / "loops0.c").write_text("int f(void) { return missing; }")
    failed = project.run(f"$L clang -Oz {FLAGS} -c loops0.c")
    assert failed.returncode == 1 and failed.stderr.count("error: ") == 1
    assert not (project.folder / "loops0.o").exists()


def add_placed_function(project, is_asked_about):
    source = project.folder / "loops0.c"
    text = source.read_text()
    if not is_asked_about:
        text = "unsigned effect(unsigned);\n" + text[text.rindex("unsigned calls_") :]
    source.write_text(text + '__attribute__((section(".ram"))) ' + NEW_FUNCTION)


@pytest.mark.parametrize("is_asked_about", [True, False])
def test_a_file_that_gets_a_function_with_a_section_stays_plain(project, is_asked_about):
    add_placed_function(project, is_asked_about)
    plain = project.compile("clang", FLAGS, "loops0.c")
    assert project.compile("$L clang", FLAGS, "loops0.c") == plain


def test_ccache_stores_no_object_before_the_launcher_has_seen_its_module(project):
    """With no question to ask, clang ends while the launcher is stopped."""
    add_placed_function(project, is_asked_about=False)
    module = "loops0.c.o"
    project.tune(model_modules={module: "loops0.c"}, options={module: [FEWEST_JUMPS]})
    pause = "kill -STOP $LAUNCHER; (sleep 1; kill -CONT $LAUNCHER) >/dev/null 2>&1 &"
    body = f'case " $* " in *" -E "*) ;; *interactive*) {pause} ;; esac; exec clang "$@"'
    project.script("clang-paused", body)
    launcher = "sh -c 'export LAUNCHER=$$; exec $L \"$@\"' - ccache ./clang-paused"
    plain = project.compile("clang", FLAGS, "loops0.c")
    assert [project.compile(launcher, FLAGS, "loops0.c") for _ in range(2)] == [plain, plain]


def test_a_file_at_another_level_stays_plain(project):
    plain = project.compile("clang", f"{FLAGS} -O2", "loops0.c")
    assert project.compile("$L clang", f"{FLAGS} -O2", "loops0.c") == plain


def test_several_sources_in_one_command_each_get_their_choices(project, shrunk):
    project.succeed(f"$L clang -Oz {FLAGS} -c loops0.c loops1.c")
    assert project.read("loops1.o") == measured(shrunk, "loops1.c.o")
    project.succeed(f"$L clang -Oz {FLAGS} *.c -o ours; clang -Oz {FLAGS} *.c -o plain")
    assert project.succeed("./ours").stdout == project.succeed("./plain").stdout
    assert project.read("ours") != project.read("plain")


def test_an_older_clang_gets_the_choices_that_it_has(project):
    said = project.succeed(f"$L clang-19 -Oz {FLAGS} -c loops0.c -o ours.o").stderr
    assert "without" not in said and "Unknown" not in said
    assert project.read("ours.o") != project.compile("clang-19", FLAGS, "loops0.c")


def test_a_rerun_with_fewer_kinds_takes_the_others_out(shrunk, tmp_path):
    output = shutil.copytree(shrunk, tmp_path / "small")
    flags = {"data_path": output / "corpus", "output_dir": output, "gin_bindings": QUICK}
    commands.succeed("compiler-opt tune", kinds="inlining", **flags)
    assert not PolicyDirectory.in_output(output).exceptions().has_choices
    assert '"skip ' in Path(output, "previous_exceptions.json").read_text()
    assert "--kinds takes" in commands.fail("compiler-opt tune", kinds="outlining", **flags)


@pytest.mark.parametrize(
    ("lto", "kinds"), [("-flto", ["levels", "passes"]), ("-flto=thin", ["passes"])]
)
def test_an_lto_link_gets_its_choices(project, toolchain, lto, kinds):
    sources = loops.sources()
    projects.write_build(project.folder, sources, ["-Oz", lto])
    objects = " ".join(f"{name}.o" for name in sources)
    link = f"{toolchain.clang} -Oz {lto} -fuse-ld=lld -rdynamic {objects}"
    link += " -o program"
    output = project.folder / "small"
    flags = {"input": project.folder, "link_command": link, **REPEATABLE}
    flags |= {"output_dir": output, "kinds": ",".join(kinds)}
    said = commands.succeed("compiler-opt shrink", **flags).stdout
    assert all(f" by {kind}" in said for kind in kinds)

    def build(launcher):
        steps = [f"clang -Oz {lto} -c {name} -o {name}.o" for name in sources]
        assert not project.succeed(";".join(f"{launcher} {each}" for each in (*steps, link))).stderr
        size = project.succeed("llvm-size-22 program").stdout.split()[6:8]
        return sum(map(int, size)), project.succeed("./program").stdout

    plain, ours = build(""), build(f"compiler-opt-cc --policy_path={output}/saved_policy")
    report = json.loads((output / "report.json").read_text())
    assert ours == (report["policy"]["linked_bytes"], plain[1]) and ours[0] < plain[0]
