"""What tuning must leave as plain clang makes it, checked on a rebuild through the launcher."""

import dataclasses
import json
import math
import os
import shutil
import subprocess
import sysconfig

import pytest

from compiler_opt.build.time_plan import Budget
from compiler_opt.corpus import links
from compiler_opt.corpus.corpus import load
from compiler_opt.corpus.extract import extract
from compiler_opt.corpus.user_build import read_build
from compiler_opt.link import sizes
from compiler_opt.policy.directory import POLICY, PolicyDirectory
from compiler_opt.policy.exceptions import Exceptions
from compiler_opt.testing import builds, projects
from compiler_opt.tune.improve import improve
from compiler_opt.tune.output import TuningOutput

CORTEX = "--target=thumbv7em-none-eabi -mcpu=cortex-m4 -Oz -fno-exceptions -ffunction-sections"
HOSTED = "-Oz -ffunction-sections"
SCRIPT = """MEMORY { F : ORIGIN = 0, LENGTH = 64K R : ORIGIN = 0x200000, LENGTH = 8K }
SECTIONS { .ram : { *m1.cc.o(.text*) } >R AT>F .text : { *(.text*) } >F
/DISCARD/ : { *(.ARM.exidx*) } }"""
# Inlining its only call removes `once`, and adds its frame to that of the deep call beside it.
DEEP = """void use(char *); void deep();
inline void once() { char b[200]; use(b); use(b + 1); use(b + 2); }
extern "C" void _start() { once(); deep(); use(0); }"""
DEEPER = """__attribute__((noinline)) void use(char *p) { *(char *volatile *)64 = p; }
void deep() { char b[400]; use(b); }"""
# Without inlining, the branch that no caller takes remains.
ACCESSORS = """unsigned never_defined();
#define READ(op) asm volatile("mfence; lfence; mfence; lfence; mfence; lfence; mfence; lfence; " \\
    op " (%1),%0; sfence; mfence; lfence; sfence; mfence; lfence" : "=r"(v) : "r"(p) : "memory")
static inline unsigned get(const void *p, int n) {
  unsigned v; if (n == 2) READ("movzwl"); else if (n == 4) READ("movl"); else v = never_defined();
  return v; }
""" + "".join(
    f"unsigned f{n}(char *p) {{ return get(p + {4 * n}, {2 + n % 2 * 2}); }}" for n in range(14)
)


class Program:
    """Sources with their flags, and a link, in a folder of their own."""

    def __init__(self, folder, builder, policy_dir, sources, flags, link=None):
        self.folder, self.builder, self.sources, self.link = folder, builder, sources, link
        self.flags = {name: flags.get(name, flags[""]) for name in sources}
        self.output = folder / "small"
        self.policy = self.output / "saved_policy"
        self._model = policy_dir
        entries = [
            {"directory": str(folder), "file": name, "command": self._command(name, "plain")}
            for name in sources
        ]
        (folder / "compile_commands.json").write_text(json.dumps(entries))
        (folder / "x.ld").write_text(SCRIPT)
        for name, text in sources.items():
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_text(text)
        self.build("plain")
        build, corpus = read_build(folder), folder / "corpus"
        results = extract(build, corpus, builder.manager, 2)
        if link:
            given = [links.GivenLink(self._link_command("plain"), folder)]
            links.record(build, results, corpus, builder.manager, builder.toolchain, given)
        self.corpus = load(corpus)

    def _command(self, name, place):
        return f"{self.builder.toolchain.clang} {self.flags[name]} -c {name} -o {place}/{name}.o"

    def _link_command(self, place):
        objects = " ".join(f"{place}/{name}.o" for name in self.sources if "test" not in name)
        clang = self.builder.toolchain.clang
        return (
            f"{clang} {self.flags[next(iter(self.sources))]} {self.link} {objects} -o {place}/image"
        )

    def build(self, place, launcher=""):
        steps = [self._command(name, place) for name in self.sources]
        steps += [self._link_command(place)] * bool(self.link)
        script = f"mkdir -p {place}/a {place}/b" + "".join(f"; {launcher} {step}" for step in steps)
        return subprocess.run(
            ["sh", "-ec", script], cwd=self.folder, check=True, capture_output=True, text=True
        ).stderr

    def tune(self, start=None, seconds=math.inf, exclusions=None, **fields):
        """Starts from the heuristic, with a model that is not used."""
        if not start and not self.policy.exists():
            shutil.copytree(self._model, self.policy)
            PolicyDirectory(self.policy).write_exceptions(Exceptions(use_model=False))
        has_lto = self.corpus.uses_lto  # Its stages have folders of their own, and need a model.
        start = start or (self._model if has_lto else None)
        stage = builds.stage(self.corpus, self.output, Budget(seconds), start, **fields)
        stage = dataclasses.replace(stage, scope=stage.scope.replace(**exclusions or {}))
        return improve(self.builder, stage, must_be_whole=True)

    def changed(self):
        """Rebuilds in another folder, without a warning. The sources whose objects differ."""
        launcher = f"{sysconfig.get_path('scripts')}/compiler-opt-cc --policy_path={self.policy}"
        assert self.build("other", launcher) == ""
        return {
            name for name in self.sources if self.read("plain", name) != self.read("other", name)
        }

    def read(self, place, name):
        return (self.folder / place / f"{name}.o").read_bytes()

    def size(self, place):
        tools = (self.builder.manager, self.builder.toolchain)
        return sizes.measure(*tools, [self.folder / place / "image"])[0].total


@pytest.fixture
def program(tmp_path, builder, policy_dir, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path.parent / "cache"))
    return lambda *arguments: Program(tmp_path, builder, policy_dir, *arguments)


def test_excluded_code_speed_files_and_tests_stay_byte_for_byte(program):
    sources = {**projects.sources(5), "a_test.cc": projects.source(5)}
    made = program(sources, {"": HOSTED, "m3.cc": "-O2"}, "-fuse-ld=lld")
    exclusions = {"exclude_files": ["m1.*"], "exclude_functions": ["^use_2_0$"]}
    made.corpus = dataclasses.replace(
        made.corpus,
        programs=made.corpus.programs[:1],
        skipped=tuple(m for m in (*made.corpus.modules, *made.corpus.skipped) if "test" in m.name),
    )
    improved = made.tune(exclusions=exclusions)
    assert made.changed() == {"m0.cc", "m4.cc"}
    assert [(made.size("plain"), made.size("other"))] == list(improved.sizes.values())
    assert improved.left_alone == {
        "plain/m1.cc.o": "it matches --exclude_files",
        "plain/m2.cc.o": "use_2_0(int) matches --exclude_functions",
        "plain/m3.cc.o": "the policy was made for -Oz, not -O2",
        "plain/a_test.cc.o": "it reaches no product of the build",
    }
    assert os.fsencode(made.folder) not in (made.policy / POLICY).read_bytes()


@pytest.mark.parametrize("from_model", [False, True])
def test_code_that_a_linker_script_places_stays(program, policy_dir, from_model):
    link = "-nostdlib -fuse-ld=lld -Tx.ld -Wl,-e,main"
    made = program(projects.sources(), {"": CORTEX}, link)
    improved = made.tune(policy_dir if from_model else None)
    assert made.changed() == {"m0.cc", "m2.cc"}
    assert "section apart" in improved.left_alone["plain/m1.cc.o"]


@pytest.mark.parametrize("from_model", [False, True])
@pytest.mark.parametrize(("growth", "changed"), [(0.05, set()), (math.inf, {"a.cc"})])
def test_on_bare_metal_the_stack_grows_only_if_the_user_allows_it(
    program, policy_dir, from_model, growth, changed
):
    made = program({"a.cc": DEEP, "b.cc": DEEPER}, {"": CORTEX}, "-nostdlib -fuse-ld=lld")
    made.tune(policy_dir if from_model else None, max_stack_growth=growth)
    assert made.changed() == changed


def test_a_library_gets_no_new_undefined_symbol(program, builder):
    made = program({"part.cc": ACCESSORS, "m1.cc": projects.source(1)}, {"": HOSTED})
    made.tune()
    assert made.changed() == {"m1.cc"} and b"never_defined" not in made.read("other", "part.cc")


@pytest.mark.parametrize("lto", ["-flto", "-flto=thin"])
def test_an_excluded_file_keeps_its_code_through_an_lto_link(program, builder, lto):
    made = program(projects.sources(), {"": f"{HOSTED} {lto}"}, "-fuse-ld=lld -Wl,-E")
    improved = made.tune(exclusions={"exclude_files": ["m1.cc"]})
    assert "m1.cc" not in made.changed()
    assert [(made.size("plain"), made.size("other"))] == list(improved.sizes.values())

    def code(place):
        table = builder.manager.run(
            [builder.toolchain.llvm_nm, "-S", made.folder / place / "image"]
        )
        return sorted(line[17:] for line in table.splitlines() if b"use_1_" in line)

    assert code("other") == code("plain") != []


def test_a_timeout_on_a_rerun_costs_no_exception(program, monkeypatch):
    made = program(projects.sources(), {"": HOSTED})
    made.tune()
    before = (made.policy / POLICY).read_bytes()
    submit = made.builder.executor.submit

    def impatient(jobs):
        slow = [job.module.name.endswith("m1.cc.o") for job in jobs]
        return submit(
            [dataclasses.replace(j, timeout=0) if s else j for j, s in zip(jobs, slow, strict=True)]
        )

    monkeypatch.setattr(made.builder.executor, "submit", impatient)
    bitcode = next(m.bitcode for m in made.corpus.modules if m.name.endswith("m1.cc.o"))
    # Clang waits for ever on this, so the timeout does not depend on its speed.
    bitcode.unlink()
    os.mkfifo(bitcode)
    made.tune()
    assert (made.policy / POLICY).read_bytes() == before and TuningOutput(
        made.output
    ).was_tuned_whole()


def test_the_namesake_of_an_excluded_file_is_still_tuned(program):
    sources = {
        "m0.cc": projects.source(0),
        "a/u.cc": projects.source(1),
        "b/u.cc": projects.source(2),
    }
    made = program(sources, {"": HOSTED}, "-fuse-ld=lld")
    improved = made.tune(exclusions={"exclude_files": ["a/u.cc"]})
    assert made.changed() == {"m0.cc", "b/u.cc"}
    assert [(made.size("plain"), made.size("other"))] == list(improved.sizes.values())


def test_no_change_is_kept_that_werror_would_refuse(program):
    text = DEEP.replace("once(); deep();", "char c[200]; use(c); once(); use(c);")
    made = program({"a.cc": text}, {"": f"{HOSTED} -Werror -Wframe-larger-than=300"})
    made.tune()
    assert made.changed() == set()


def test_firmware_that_fits_only_with_lto_and_has_no_call_inside_a_file(program, tmp_path):
    sources = {
        "a.cc": 'int f(int); extern "C" int _start() { return f(1) + f(2); }',
        "b.cc": "volatile int v[99]; int f(int x) { return x > 2 ? v[x] / v[1] % v[2] : x; }",
    }
    (tmp_path / "small.ld").write_text('ASSERT(SIZEOF(.text) < 12, "too large")')
    link = "-nostdlib -fuse-ld=lld small.ld"
    made = program(sources, {"": f"{CORTEX} -flto"}, link)
    [(before, _)] = made.tune().sizes.values()
    assert before == made.size("plain")


def test_a_file_that_does_not_compile_on_a_rerun_costs_no_exception(program):
    made = program({"m1.cc": projects.source(1), "b.cc": DEEP}, {"": HOSTED})
    made.tune()
    before = PolicyDirectory(made.policy).exceptions().sites
    [whole] = made.corpus.programs
    rest = dataclasses.replace(whole, modules=whole.modules[:1])
    made.corpus = dataclasses.replace(made.corpus, programs=(rest,))
    made.tune(seconds=0, not_extracted={"m1.cc.o": "m1.cc"})
    assert (
        PolicyDirectory(made.policy).exceptions().sites == before and "m1.cc" not in made.changed()
    )


def test_a_recursion_that_only_plain_clang_inlines_stays_as_it_is(program):
    put = "void out(char); void put(char c) { if (c == 10) put(13); out(c); }"
    sources = {"put.cc": f"{put} void line() {{ put(10); }}", "m1.cc": projects.source(1)}
    made = program(sources, {"": "-Os"})
    assert "recursion" in made.tune(seconds=0).left_alone["plain/put.cc.o"]
    assert made.changed() == set()
