import shutil

import pytest

from compiler_opt.build.runner import CompilationRunner, Job, Record
from compiler_opt.clang.toolchain import ToolPaths, discover
from compiler_opt.corpus.corpus import load
from compiler_opt.policy import sites
from compiler_opt.policy.directory import PolicyDirectory
from compiler_opt.policy.network import Network
from compiler_opt.testing import commands, projects
from compiler_opt.testing.policies import eager

FLAGS = " ".join(projects.FLAGS)


@pytest.mark.parametrize("clang", ["clang", "clang-19"])
def test_objects_are_those_of_the_runner(project, manager, tmp_path, clang):
    clang = shutil.which(clang)
    toolchain = discover(manager, ToolPaths(clang=clang))
    runner = CompilationRunner(manager, toolchain)
    modules = load(projects.corpus(tmp_path, projects.sources(2), clang=clang)).programs[0].modules

    def compare():
        policy = PolicyDirectory(project.policy).load(toolchain.features)
        compiles = [
            runner.compile(Job.under(policy, module, Record.FEATURES)) for module in modules
        ]
        for number, compiled in enumerate(compiles):
            project.succeed(f"$L {clang} {FLAGS} -c m{number}.cc -o m{number}.cc.o")
            assert project.read(f"m{number}.cc.o") == compiled.object
        return compiles

    untuned = compare()
    keys = sites.keys(toolchain.features, untuned[1].decisions.features).tolist()
    project.tune(
        sites={**{row[sites.KeyLevel.CALLEE]: True for row in keys[:6]}, keys[0][-1]: False},
        heuristic_modules={"m0.cc.o": "m0.cc"},
    )
    assert all(new.object != old.object for new, old in zip(compare(), untuned, strict=True))


@pytest.mark.parametrize("launcher", ["$L", "compiler-opt-cc"])
def test_a_compile_needs_no_slow_import(project, launcher):
    project.tune(sites={1: True})
    (project.folder / "m1.cc").write_text(projects.mostly_inline(1))
    listing = project.succeed(f"PYTHONPROFILEIMPORTTIME=1 {launcher} clang++ -Oz -c m1.cc").stderr
    imported = set(listing.partition("compiler_opt")[2].split())
    assert "compiler_opt.policy.integer_network" in imported
    assert not imported & {"numpy", "re", "json", "typing", "pathlib", "collections", "enum"}
    assert project.read("m1.o") != project.compile("clang++")


def test_the_real_network_decides_a_close_call(project):
    kernel, bias = (1e-9 * each for each in eager().weights)
    expected = project.compile("$L clang++")
    PolicyDirectory(project.policy).write(Network(eager().encoding, (kernel, bias)))
    assert project.compile("$L clang++") == expected


@pytest.mark.parametrize(
    "flags",
    [
        "-g -fdebug-compilation-dir=. -grecord-command-line -frecord-command-line",
        "-fembed-bitcode",
        "-Xclang -fembed-bitcode=all -ffile-compilation-dir=.",
        "-flto=thin",
        "-S",
        "-save-temps",
        "-fno-integrated-cc1",
    ],
)
def test_the_same_inputs_give_the_same_bytes_in_another_checkout(project, flags):
    first = project.compile("$L clang++", flags)
    shutil.copytree(project.folder, project.folder / "../other")
    project.compile("cd ../other; compiler-opt-cc --policy_path saved_policy clang++", flags)
    assert project.read("../other/out.o") == first != project.compile("clang++", flags)


def test_each_of_several_sources_gets_its_own_answers(project):
    project.tune(heuristic_modules={"m1.o": "m1.cc"})
    project.succeed("echo nop > a.s; for n in 0 1 2; do $L clang++ -Oz -c m$n.cc; done")
    alone = [project.read(f"m{number}.o") for number in range(3)]
    assert alone[1] == project.compile("clang++")
    project.succeed("clang++ m?.o -o apart; rm m?.o; $L clang++ -Oz -c m0.cc a.s m1.cc m2.cc")
    assert [project.read(f"m{number}.o") for number in range(3)] == alone
    project.succeed("$L clang++ -Oz m?.cc -o together; cmp apart together")
    assert "Compile each by itself" in project.succeed("$L clang++-19 -Oz -c m?.cc").stderr
    assert project.read("m2.o") == project.compile("clang++-19", source="m2.cc")
    assert project.run("echo oops > m0.cc; $L clang++ -Oz -c m?.cc").returncode == 1


@pytest.mark.parametrize(
    "arguments",
    [
        "--version",
        "-E m1.cc",
        "-Werror -c a.S -o -",
        "-O0 -Werror -c m1.cc -o -",
        "-Oz -c broken.c",
        "-Oz -MD -MF - -c warns.c",
        "-Oz -x c -S - -o - < warns.c",
        "-Oz -S -o - -- warns.c",
        "@response",
        "-cc1 -Oz -S warns.c -o -",
        "missing.o",
    ],
)
def test_what_has_no_calls_to_inline_passes_through(project, arguments):
    project.succeed(
        "echo nop > a.S; echo oops > broken.c; echo 'int f(void) { 1; return 0; }' > warns.c;"
        "echo -Oz -S warns.c -o - > response"
    )
    plain, ours = (
        project.run(f"{launcher} clang {arguments} > {name}")
        for launcher, name in (("", "plain"), ("$L", "ours"))
    )
    assert (ours.returncode, ours.stderr) == (plain.returncode, plain.stderr)
    assert project.read("ours") == project.read("plain")
    assert not list(project.folder.glob("../tmp/*"))


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("compiler-opt-cc --policy=p clang -c m1.cc", "--policy=p is not an option"),
        ("compiler-opt-cc --policy_path= clang -c m1.cc", "needs a folder"),
        ("$L", "names no compiler"),
        ("$L no-such-clang -c m1.cc", "cannot run no-such-clang"),
        ("$L gcc -Oz -c m1.cc", "gcc is not clang"),
        ("$L true -Oz -c m1.cc", "true is not clang"),
        ("$L sccache clang -c m1.cc", "sccache compiles in another process"),
        ("$L $L clang -c m1.cc", "only one policy"),
        ("$L clang -mllvm -enable-ml-inliner=release -c m1.cc", "only one policy"),
        ("compiler-opt-cc --policy_path=p clang -c m1.cc", "absolute path"),
        ("compiler-opt-cc --policy_path=. clang -c m1.cc", "Did you mean ./saved_policy"),
        ("echo x > saved_policy/network.npz; $L clang -Oz -c m1.cc", "cut short or damaged"),
        ("echo { > saved_policy/policy.json; $L clang -Oz -c m1.cc", "is damaged"),
    ],
)
def test_stops_rather_than_build_without_the_policy(project, script, message):
    assert message in project.fail(script)
    assert not list(project.folder.glob("m1*.o*"))


def test_a_policy_tuned_at_o2_stays_out_of_an_oz_compile(project, builder, tmp_path):
    loose = projects.corpus(tmp_path / "loose", projects.sources(2), flags=["-O2"])
    project.succeed(f"{commands.IMPATIENT}compiler-opt tune --data_path {loose} --output_dir tuned")
    launcher = f"compiler-opt-cc --policy_path={project.folder}/tuned/saved_policy"
    assert not project.succeed(f"{launcher} clang -O2 -c m1.cc").stderr
    assert "made for -O2, not -O3" in project.succeed(f"{launcher} clang -O3 -c m1.cc").stderr
    assert "made for -O2, not -Oz" in project.succeed(f"{launcher} clang {FLAGS} -c m1.cc").stderr
    assert project.read("m1.o") == project.compile("clang", FLAGS)
    policy = PolicyDirectory(project.folder / "tuned/saved_policy").load(builder.toolchain.features)
    [_, module] = load(projects.corpus(tmp_path / "tight", projects.sources(2))).modules
    assert builder.executor.submit([Job.under(policy, module)])[0].result().object == project.read(
        "m1.o"
    )
