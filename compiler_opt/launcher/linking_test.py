"""LTO links through the launcher."""

import subprocess

import pytest

from compiler_opt.clang import tools
from compiler_opt.policy.directory import PolicyDirectory
from compiler_opt.policy.exceptions import Exceptions

LINK = "clang++ -Oz -fuse-ld=lld -Wl,--gc-sections"
KINDS = pytest.mark.parametrize("lto", ["-flto=thin", "-flto"])

# The heuristic keeps `big`, which has two calls. The eager policy inlines both.
CALLERS = """int effect(int);
static int big(int x) { return effect(x) * effect(x + 1) * effect(x + 2) * effect(x + 3); }
int main(int count, char**) { return big(count) + big(count + 1) == 24 + 120 ? 0 : 1; }"""
EFFECT = "volatile int zero; __attribute__((noinline)) int effect(int x) { return x + zero; }"


@pytest.fixture
def eager(project, policy_dir):
    """A project whose link policy inlines `big`."""
    (project.folder / "main.cc").write_text(CALLERS)
    (project.folder / "effect.cc").write_text(EFFECT)
    PolicyDirectory(project.policy).write_for_lto(*[PolicyDirectory(policy_dir)] * 2)
    return project


def applied(project, program="app"):
    project.succeed(f"./{program}")
    return "big" not in project.succeed(f"nm {program}").stdout


@KINDS
def test_the_policy_decides_in_the_link_and_leaves_nothing_behind(eager, lto, tmp_path):
    eager.succeed(f"clang++ -Oz {lto} -c main.cc effect.cc; {LINK} main.o effect.o -o app")
    assert not applied(eager)
    before = set(eager.folder.iterdir())
    assert eager.succeed(f"$L {LINK} {lto} main.o effect.o -o app").stderr == ""
    assert applied(eager)
    assert set(eager.folder.iterdir()) == before and not any((tmp_path / "tmp").iterdir())
    first = eager.read("app")
    eager.succeed(
        f"mkdir other; cd other; $L {LINK} -Wl,--thinlto-jobs=1 ../main.o ../effect.o -o app"
    )
    assert eager.read("other/app") == first


@pytest.mark.parametrize(
    "link",
    [
        "ar rcs libe.a effect.o native.o; $L {} main.o -L . -le",
        "ar rcsT libe.a effect.o main.o; $L {} -Wl,--whole-archive libe.a -Wl,--no-whole-archive",
        "$L {} -Wl,--start-lib native.o effect.o -Wl,--end-lib main.o",
        "echo main.o effect.o > list; $L {} @list",
        "echo main.o effect.o > list; $L {} -Wl,@list",
        "echo 'INPUT(main.o effect.o)' > inputs.ld; $L {} inputs.ld",
        "echo main.o effect.o | $L {} -Wl,@/dev/stdin",
        "echo 'INPUT(main.o effect.o)' | $L nice {} -T /dev/stdin",
        "clang++ -Oz -flto -c main.cc effect.cc; $L {} -flto=thin main.o effect.o",
        "$L {} -flto=thin main.cc effect.cc",
        "clang++ -Oz -flto -c effect.cc; $L {} main.o effect.o",
        "mkdir a; mv effect.o a/main.o; ar qcs libe.a main.o a/main.o; $L {} libe.a",
        "$L {} -g -gsplit-dwarf -flto=thin main.cc effect.cc -o app; ls *dwo/*.dwo; true",
    ],
)
def test_inputs_as_builds_give_them(eager, link):
    eager.succeed("clang++ -Oz -flto=thin -c main.cc effect.cc; echo 'int n;' > native.c")
    eager.succeed('clang -c native.c; ar() { llvm-ar-22 "$@"; }; ' + link.format(LINK) + " -o app")
    assert applied(eager)


@pytest.mark.parametrize("version", ["19", "22"])
def test_a_member_that_only_dead_code_needs_is_loaded_but_not_kept(eager, version):
    (eager.folder / "uses.c").write_text(
        "int hook(void); int seen; int dead(void) { return hook(); } int main() { return !seen; }"
    )
    (eager.folder / "hook.c").write_text(
        "extern int seen; int hook(void) { return 7; }"
        "__attribute__((constructor)) static void enrol(void) { seen = 1; }"
    )
    clang = f"clang-{version} -Oz -ffunction-sections"
    eager.succeed(f"{clang} -c hook.c; ar rcs libh.a hook.o; {clang} -flto -c uses.c")
    link = f"$L {clang} -fuse-ld=lld -Wl,--gc-sections uses.o libh.a -o app"
    assert eager.succeed(f"{link}; ./app").stderr == ""
    assert " hook\n" not in eager.succeed("nm app").stdout


@KINDS
def test_whole_program_checks_still_work(eager, lto):
    (eager.folder / "virtual.cc").write_text(
        "struct A { virtual int f() { return 1; } }; struct B : A { int f() { return 0; } };"
        "struct C { virtual int g() { return 0; } }; void* volatile p;"
        "int main(int n, char**) { p = n > 1 ? (void*)new C : new B; return ((A*)p)->f(); }"
    )
    flags = f"{lto} -fvisibility=hidden -fsanitize=cfi-vcall"
    link = f"$L {LINK} {flags} -fno-sanitize-ignorelist virtual.cc -o app"
    assert eager.succeed(f"{link}; ./app").stderr == ""
    assert eager.run("./app wrong").returncode not in (0, 1)


@KINDS
@pytest.mark.parametrize(
    "flags",
    [
        "-Wl,--exclude-libs,libdep.a libdep.a",
        "libdep.a -Wl,--exclude-libs=ALL",
        "libdep.a -Wl,--version-script=versions",
        "-L. -Wl,--push-state,-Bstatic,--pop-state -ldep",
    ],
)
def test_a_shared_library_exports_and_needs_what_it_did(eager, lto, flags):
    (eager.folder / "api.c").write_text(
        "int dep(int); int helper(int x) { return dep(x); } int api(int x) { return helper(x); }"
    )
    (eager.folder / "dep.c").write_text("__attribute__((noinline)) int dep(int x) { return -x; }")
    (eager.folder / "versions").write_text("{ global: api; local: helper; };")
    eager.succeed(f"clang -Oz -fPIC {lto} -c api.c dep.c; llvm-ar-22 rcs libdep.a dep.o")
    eager.succeed("clang -shared dep.c -o libdep.so")
    link = f"{LINK} -shared api.o {flags} -o api.so; nm -D api.so | cut -c18-"
    ours = eager.succeed(f"$L {link}")
    assert ours.stdout == eager.succeed(link).stdout and "T api" in ours.stdout
    assert ours.stderr == ""


@pytest.mark.parametrize("jobs", [1, 2])
def test_a_thinlto_cache_hits_under_the_same_policy_only(eager, jobs):
    options = f"-flto=thin -Wl,--thinlto-cache-dir=cache,--thinlto-jobs={jobs}"
    link = f"{LINK} {options} main.o effect.o -o app"

    def entries():
        return {path: path.stat().st_ino for path in eager.folder.glob("cache/llvmcache-*")}

    eager.succeed(f"clang++ -Oz -flto=thin -c main.cc effect.cc; {link}; $L {link}")
    stored = entries()
    assert applied(eager) and len(stored) == 4
    eager.succeed(f"$L {link}")
    assert applied(eager) and entries() == stored
    eager.succeed(link)
    assert not applied(eager)
    PolicyDirectory(eager.policy).link.write_exceptions(Exceptions(use_model=False))
    eager.succeed(f"$L {link}")
    assert not applied(eager)


def test_the_links_other_outputs_name_the_builds_files(eager):
    outputs = "-Wl,-Map=app.map,--dependency-file=app.d"
    eager.succeed(
        "clang++ -Oz -flto=thin -c main.cc; clang++ -Oz -flto=thin -c effect.cc -o 'e f.o'"
    )
    eager.succeed(f"$L {LINK} {outputs} main.o 'e f.o' -o app")
    assert b"main" in eager.read("app.map") and b"compiler-opt-" not in eager.read("app.d")
    (eager.folder / "Makefile").write_text("include app.d\napp:\n\tfalse\n")
    assert eager.run("make -q app").returncode == 0
    assert eager.run("touch -d tomorrow 'e f.o'; make -q app").returncode == 1


@pytest.mark.parametrize(
    ("link", "cause"),
    [
        ("clang++ -flto=thin -fuse-ld=bfd main.o effect.o", "its linker is"),
        ("gcc -B/usr/lib/llvm-22/bin -fuse-ld=lld main.o effect.o", "gcc runs its linker"),
        (f"{LINK} -Wl,--lto-newpm-passes=verify main.o effect.o", "lto-newpm-passes"),
    ],
)
def test_a_link_that_cannot_follow_the_policy_says_so(eager, link, cause):
    eager.succeed("clang++ -Oz -flto=thin -c main.cc effect.cc")
    said = eager.succeed(f"$L {link} -o app").stderr
    assert "does not decide inside the link of app" in said and cause in said
    assert not applied(eager) and not list(eager.folder.glob("*.bc"))


def test_a_link_without_bitcode_runs_as_it_is(eager):
    eager.succeed("clang++ -Oz -c main.cc effect.cc; ar rcsT libe.a effect.o")
    assert eager.succeed("$L clang++ -fuse-ld=bfd main.o libe.a -o app; ./app").stderr == ""


def test_errors_are_the_linkers_own_or_name_the_policy(eager):
    eager.succeed("clang++ -Oz -flto=thin -c main.cc effect.cc; cp effect.o again.o")
    assert "undefined symbol: effect" in eager.run(f"$L {LINK} main.o").stderr
    assert "LLD" in eager.succeed(f"$L {LINK} main.o -Wl,--version").stdout
    twice = eager.run(f"$L {LINK} main.o effect.o again.o")
    assert twice.returncode == 1 and ">>> defined in again.o" in twice.stderr.replace("  ", "")
    eager.succeed("sed -i s/'\"link\"'/'\"lost\"'/ saved_policy/policy.json")
    assert "policy.json is damaged" in eager.fail(f"$L {LINK} main.o effect.o")
    eager.succeed("sed -i /in_link/s/true/false/ saved_policy/policy.json")
    eager.succeed(f"$L {LINK} main.o effect.o -o app; {LINK} main.o effect.o -o plain")
    assert eager.read("app") == eager.read("plain")


@KINDS
@pytest.mark.parametrize(
    "target",
    [
        "thumbv7em-none-eabihf -mcpu=cortex-m4",
        "aarch64-none-elf",
        "riscv32-none-elf -march=rv32imafc -mabi=ilp32f",
    ],
)
def test_the_linker_by_itself_and_on_other_targets(eager, toolchain, target, lto):
    (eager.folder / "native.c").write_text("float half(float x) { return x / 2; }")
    compile_for = f"clang --target={target} -Oz -fno-exceptions -c"
    eager.succeed(f"{compile_for} native.c; {compile_for} {lto} main.cc effect.cc")
    assert eager.succeed(f"$L {toolchain.linker} -S -e main native.o main.o effect.o").stderr == ""
    symbols = subprocess.check_output([tools.find("llvm-nm"), eager.folder / "a.out"])
    assert b"effect" in symbols and b"big" not in symbols


CORTEX = "clang --target=thumbv7em-none-eabi -mcpu=cortex-m4 -Oz"


def write(project, **sources):
    for name, text in sources.items():
        (project.folder / name.replace("_", ".")).write_text(text)


@pytest.mark.parametrize(
    ("compiler", "link"),
    [
        ("clang++ -Oz -g", "-fuse-ld=lld"),
        ("clang++ -Oz -fno-pic", "-fuse-ld=lld -no-pie"),
        ("clang++-19 -Oz", "-fuse-ld=lld"),
        (f"{CORTEX} -fno-exceptions", "-fuse-ld=lld -nostdlib -Wl,-e,main"),
        ("clang --target=riscv64-linux-gnu -Oz", "-fuse-ld=lld -nostdlib -Wl,-e,main"),
    ],
)
def test_the_heuristics_answers_give_llds_own_thinlto_image(eager, compiler, link):
    PolicyDirectory(eager.policy).link.write_exceptions(Exceptions(use_model=False))
    eager.succeed(f"{compiler} -flto=thin -c m?.cc; llvm-ar-22 rc libm.a m1.o m2.o")
    link = f"{compiler} -flto=thin {link} m0.o -Wl,--whole-archive libm.a -Wl,--no-whole-archive"
    eager.succeed(f"{link} -o plain")
    for jobs in (1, 2):
        assert eager.succeed(f"$L {link} -Wl,--thinlto-jobs={jobs} -o ours").stderr == ""
        assert eager.read("ours") == eager.read("plain")


@KINDS
def test_constructors_run_in_the_same_order(eager, lto):
    hook = "__attribute__((constructor)) static void c(void)"
    write(eager, lib_c=f"int x, *table; {hook} {{ table = &x; }}")
    write(
        eager, a_c=f"extern int *table; {hook} {{ *table = 1; }} int main() {{ return !*table; }}"
    )
    eager.succeed(f"clang -Oz -c lib.c; clang -Oz {lto} -c a.c")
    assert eager.succeed(f"$L clang {lto} -fuse-ld=lld a.o lib.o; ./a.out").stderr == ""


@KINDS
def test_a_linker_script_places_by_file_name_and_the_map_repeats(eager, lto):
    write(
        eager,
        a_c="int burn(int), tick(void); void _start(void) { for (;;) burn(tick()); }",
        tick_c="__attribute__((noinline)) int tick(void) { return *(volatile int *)64; }",
        burn_c="int burn(int a) { return *(volatile int *)128 = a; }",
        x_ld="SECTIONS { .ram 0x20000000 : { *drv/libd.a:burn.o(.text*) } "
        ".text 0x20100000 : { *(.text*) } /DISCARD/ : { *(.ARM.exidx*) } }",
    )
    eager.succeed(f"{CORTEX} {lto} -c a.c tick.c; {CORTEX} -c burn.c")
    eager.succeed("mkdir drv; llvm-ar-22 rc drv/libd.a tick.o burn.o")
    link = f"{CORTEX} {lto} -fuse-ld=lld -nostdlib -Tx.ld a.o drv/libd.a -Wl,-Map=map"
    eager.succeed(f"{link}; mv map plain; $L {link}")
    assert eager.read("map") == eager.read("plain")
    assert "20000000 T burn" in eager.succeed("llvm-nm-22 a.out").stdout


@KINDS
def test_the_code_model_and_the_warnings_are_llds(eager, lto):
    write(
        eager,
        a_c="void use(char *); int _start(int i) { char b[5000]; use(b); return b[i]; }",
        b_c="void use(char *p) {} void __stack_chk_fail(void) {}",
    )
    flags = f"-Oz {lto} -fno-pic -mcmodel=kernel -fstack-protector-strong -Wframe-larger-than=999"
    eager.succeed(f"clang {flags} -c a.c; clang -Oz -c b.c")
    link = f"clang {flags} -fuse-ld=lld -nostdlib -static a.o b.o"
    assert eager.succeed(link).stderr == eager.succeed(f"$L {link}").stderr != ""
    assert "%gs:0x28" in eager.succeed("llvm-objdump-22 -d a.out").stdout
    plain, ours = (eager.run(f"{each} {link} -Wl,--fatal-warnings") for each in ("", "$L"))
    assert (ours.returncode, ours.stderr) == (1, plain.stderr)


def test_a_link_that_fails_with_the_policy_runs_again_without(eager):
    eager.succeed("clang++ -Oz -flto -c main.cc effect.cc")
    write(eager, needs_ld='ASSERT(SIZEOF(.text) <= LIMIT, "too large")')
    # `big` has only two calls, so inlining both makes the program larger.
    eager.succeed(f"{LINK} main.o effect.o -o plain")
    sections = eager.succeed("llvm-size-22 -A plain").stdout.split()
    limit = f"-Wl,--defsym=LIMIT={sections[sections.index('.text') + 1]}"
    said = eager.succeed(f"$L {LINK} {limit} main.o effect.o needs.ld -o app").stderr
    assert said == "compiler-opt-cc: warning: app fails with the policy (too large), " + (
        "so it is built without.\n"
    )
    assert not applied(eager)


@KINDS
@pytest.mark.parametrize("change", ["-O2", """-Oz '-Dstatic=static __attribute((section("r")))'"""])
def test_code_for_speed_or_in_a_section_keeps_llds_decisions(eager, lto, change):
    eager.succeed(f"clang++ {change} {lto} -c main.cc; clang++ -Oz {lto} -c effect.cc")
    link = f"{LINK} {lto} main.o effect.o -o"
    eager.succeed(f"{link} plain; $L {link} app")
    assert eager.read("app") == eager.read("plain")


def test_cfi_works_across_thin_and_full_modules(eager):
    write(
        eager,
        a_cc="struct A { virtual int f(); }; struct C { virtual int g(); }; void* volatile p;"
        "int main(int n, char**) { p = n > 1 ? (void*)new C : new A; return ((A*)p)->f(); }",
        b_cc="struct A { virtual int f(); }; struct C { virtual int g(); };"
        "int A::f() { return 0; } int C::g() { return 0; }",
    )
    flags = "-Oz -fvisibility=hidden -fsanitize=cfi-vcall -fno-sanitize-ignorelist"
    for first, second in (("-flto", "-flto=thin"), ("-flto=thin", "-flto")):
        eager.succeed(f"clang++ {flags} {first} -c a.cc; clang++ {flags} {second} -c b.cc")
        eager.succeed(f"$L {LINK} a.o b.o -o app; ./app")
        assert eager.run("./app wrong").returncode not in (0, 1)


def test_a_policy_that_was_never_measured_in_a_link_stays_out_of_it(eager):
    eager.succeed("sed -i /in_link/d saved_policy/policy.json")
    eager.succeed(f"clang++ -Oz -flto -c main.cc effect.cc; {LINK} main.o effect.o -o plain")
    assert "never measured" in eager.succeed(f"$L {LINK} main.o effect.o -o app").stderr
    assert eager.read("app") == eager.read("plain")
