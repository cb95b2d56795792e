from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from compiler_opt.corpus.module_names import module_names
from compiler_opt.policy.module_match import ModuleIndex, shortened

# Working directory, source and object.
COMPILES = [
    (".", "util.c", "util.o"),
    ("a", "util.c", "util.o"),
    ("b", "../util.c", "util.o"),
    ("b", "other.c", "util.o"),
    (".", "/src/c/util.c", "c/util.o"),
    ("a", "up.c", "../objects/up.o"),
    (".", "/src/util.c", "CMakeFiles/shared.dir/util.c.o"),
    (".", "/src/util.c", "CMakeFiles/static.dir/util.c.o"),
    ("lib", "/src/twin.c", "twin.o"),
    ("lib", "/src/twin.c", ".libs/twin.o"),
]


@pytest.mark.parametrize("corpus", ["", "one_of_several/"])
@pytest.mark.parametrize("whole_paths", [False, True])
def test_finds_each_module_in_another_build_folder(corpus, whole_paths):
    def paths(top):
        return [
            [str((Path(top, folder) / each).resolve()) for each in rest]
            for folder, *rest in COMPILES
        ]

    top = Path("/elsewhere/build")
    names = module_names([(top / folder, top / folder / output) for folder, _, output in COMPILES])
    # Version 1 of exceptions.json has only the sources' file names.
    sources = [source if whole_paths else Path(source).name for source, _ in paths(top)]
    modules = shortened({corpus + n: source for n, source in zip(names, sources, strict=True)})
    index = ModuleIndex(modules)
    for name, (source, output) in zip(modules, paths("/here/out"), strict=True):
        assert index.find(source, output) == name
        assert index.find("/src/new.c", output) is None


def test_the_folder_of_the_objects_does_not_matter():
    index = ModuleIndex({"build/isr.o": "isr.c", "app/libz.a/crc.o": ""})
    assert index.find("/fw/isr.c", "/fw/release-2/handlers.obj") == "build/isr.o"
    assert index.find("crc.c", "app/libz.a/crc.o") == "app/libz.a/crc.o"


@given(st.sets(st.lists(st.sampled_from("abc"), min_size=1, max_size=4).map("/".join), min_size=1))
def test_short_sources_are_enough_in_any_checkout(sources):
    index = ModuleIndex(shortened({f"{n}.o": f"/old/top/{s}.c" for n, s in enumerate(sources)}))
    for number, source in enumerate(sources):
        assert index.find(f"/new/top/{source}.c", f"/out/{number}.o") == f"{number}.o"
