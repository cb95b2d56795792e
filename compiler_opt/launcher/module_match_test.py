from pathlib import Path

import pytest

from compiler_opt.corpus.module_names import module_names
from compiler_opt.launcher import module_match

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
]


@pytest.mark.parametrize("corpus", ["", "one_of_several/"])
def test_finds_each_module_in_another_build_folder(corpus, tmp_path, monkeypatch):
    top = Path("/elsewhere/build")
    names = module_names([(top / folder, top / folder / output) for folder, _, output in COMPILES])
    modules = {corpus + n: Path(c[1]).name for n, c in zip(names, COMPILES, strict=True)}
    for name, (folder, source, output) in zip(modules, COMPILES, strict=True):
        (tmp_path / folder).mkdir(exist_ok=True)
        monkeypatch.chdir(tmp_path / folder)
        assert module_match.find(modules, source, output) == name
        assert module_match.find(modules, source, str(Path(output).absolute())) == name
        assert module_match.find(modules, "new.c", output) is None
