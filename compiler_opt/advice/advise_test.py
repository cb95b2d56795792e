import re
import subprocess

import pytest

from compiler_opt.link import sizes
from compiler_opt.testing import commands, projects

SOURCES = {
    "main.c": "int part(int); void *table[] = {part, part, part, part}; int main(int n, char **v) "
    "{ return ((int (*)(int))table[n])(n); }",
    "part.c": """
        #ifdef NDEBUG
        #error no
        #endif
        int unused(int x) { int s = 0; while (x--) s += x * x / 7; return s; }
        int part(int x) { int s = 0; for (int i = 0; i < x; ++i) s ^= i * x; return s; }
    """,
}


@pytest.fixture(scope="module")
def advised(toolchain, tmp_path_factory):
    folder = projects.write_build(tmp_path_factory.mktemp("build"), SOURCES, ["-O2", "-fPIC"])
    before = set(folder.iterdir())
    link = f"{toolchain.clang} main.c.o part.c.o -o app"
    said = commands.succeed("compiler-opt advise", input=folder, link_command=link).stdout
    assert set(folder.iterdir()) == before
    return folder, said


def test_each_figure_is_that_of_a_real_rebuild(advised, manager, toolchain):
    folder, said = advised

    def size(flags):
        script = f"{toolchain.clang} -O2 -fPIC {flags} main.c part.c -o app"
        subprocess.run(script, shell=True, cwd=folder, check=True)
        return sizes.measure(manager, toolchain, [folder / "app"])[0].total

    plain = size("")
    rows = re.findall(r"^ +([\d,]+) +[\d.]+  [a-z ]+  (-.*?)(?: \*)?$", said, re.MULTILINE)
    saved = {flags: int(figure.replace(",", "")) for figure, flags in rows}
    assert saved == {flags: plain - size(flags) for flags in saved}
    assert list(saved.values()) == sorted(saved.values(), reverse=True)
    assert {"-Oz", "-fuse-ld=lld", "-flto", "-fno-unwind-tables"} <= set(" ".join(saved).split())
    figure, *flags = re.search(r"together save (\S+).*\n.*: (.*)\n.*: (.*)", said).groups()
    assert int(figure.replace(",", "")) == plain - size(" ".join(flags))
    assert "unwind" not in str(flags)


def test_a_flag_that_breaks_the_build_is_listed_as_such(advised):
    assert re.search(r"does not build with -DNDEBUG:\n  part.c:3:.*error: no", advised[1])
    assert "-fno-rtti" not in advised[1] and "-fno-stack-protector" not in advised[1]
