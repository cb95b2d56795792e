from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from compiler_opt.corpus.module_names import module_names


def names(objects, checkout="/home/me/project"):
    return module_names([(Path(checkout, cwd), Path(checkout, cwd, path)) for cwd, path in objects])


def test_only_clashing_names_grow():
    objects = [("net", "h.o"), ("disk", "h.o"), ("disk", "./x/y.o"), ("disk", "../../obj/z.o")]
    assert names(objects) == ["net/h.o", "disk/h.o", "x/y.o", "obj/z.o"]


paths = st.lists(st.sampled_from(["a", "b", "..", "a.2"]), min_size=1, max_size=3).map("/".join)


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(st.lists(st.tuples(st.sampled_from(["", "a", "a/b"]), paths), max_size=8))
def test_names_are_unique_inside_the_corpus_and_move_with_the_checkout(objects):
    found = names(objects)
    assert len(set(found)) == len(objects)
    assert all(name and name[0] != "/" and ".." not in name.split("/") for name in found)
    assert found == names(objects, "/srv/builds/other/place")
