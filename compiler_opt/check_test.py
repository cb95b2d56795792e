"""`compiler-opt check` on a Makefile project, whose build Bear records through the launcher."""

import shutil
import subprocess
import sysconfig

import pytest

from compiler_opt.clang.size_options import FEWEST_JUMPS
from compiler_opt.policy.directory import PolicyDirectory
from compiler_opt.policy.exceptions import Exceptions
from compiler_opt.policy.scope import Scope
from compiler_opt.testing import commands, projects
from compiler_opt.testing.policies import eager

MAKEFILE = "CXXFLAGS = -Oz\napp: m0.o m1.o\n\t$(CXX) $(CXXFLAGS) -fuse-ld=lld $^ -o $@\n"


@pytest.fixture
def check(toolchain, tmp_path, monkeypatch):
    """Builds with make's `arguments`, in which $L is the launcher, and runs the command."""
    for name, text in {**projects.sources(2), "Makefile": MAKEFILE}.items():
        (tmp_path / name).write_text(text)
    chosen = Exceptions(model_modules={"m1.o": "m1.cc"}, options={"m1.o": [FEWEST_JUMPS]})
    PolicyDirectory(tmp_path / "p").write(eager(), Scope(["-Oz"], clang=toolchain.version), chosen)
    tools = f"{toolchain.clang.resolve().parent}:{sysconfig.get_path('scripts')}"
    monkeypatch.setenv("PATH", tools, prepend=":")
    monkeypatch.setenv("L", f"compiler-opt-cc --policy_path={tmp_path}/p")
    monkeypatch.chdir(tmp_path)

    def run(arguments='CXX="$L clang++"', then="", **flags):
        subprocess.run(f"bear -- make -sB {arguments} 2>&1; {then}", shell=True, check=True)
        finished = commands.run("compiler-opt check", input=".", policy_path="p", **flags)
        faults = [line for line in finished.stdout.splitlines() if line.startswith("Failed: ")]
        assert finished.returncode == bool(faults), finished.stderr
        return faults

    return run


def test_a_good_build_passes_until_the_gain_decays(check, tmp_path):
    assert check(min_gain=5, summary_path="summary.md") == []
    assert "check passed" in (summary := (tmp_path / "summary.md").read_text())
    assert "% smaller" in summary
    with (tmp_path / "m1.cc").open("a") as source:
        source.write("char much[100000] = {1};")
    [fault] = check(min_gain=5, summary_path="summary.md")
    assert "under --min_gain=5" in fault and "check failed" in (tmp_path / "summary.md").read_text()


def test_an_object_that_was_built_without_the_policy_or_before_an_edit_is_named(check):
    plain, stale = check(then="clang++ -Oz -c m1.cc; echo 'int f() { return 3; }' >> m0.cc")[:2]
    assert "was not applied" in plain and plain.endswith("(m1.cc)")
    assert "out of date" in stale and stale.endswith("(m0.cc)")


def test_another_clang_or_level_is_the_cause(check):
    [fault] = check(f'CXX="$L {shutil.which("clang++-19")}"')
    assert "is by clang 19" in fault
    assert "made for -Oz, not -Os" in check('CXX="$L clang++" CXXFLAGS=-Os')[0]


def test_an_lto_build_is_judged_by_its_link(check):
    policy = PolicyDirectory("p")
    policy.write_for_lto(policy, in_link=policy)
    flags = "CXXFLAGS='-Oz -flto=thin -Wl,-E -Qunused-arguments'"
    assert check(f'CXX="$L clang++" {flags}') == []
    assert "was not applied" in check(f"CXX=clang++ {flags}")[0]
    assert "made for a build with LTO" in check()[0]
