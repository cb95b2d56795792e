import difflib
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from compiler_opt.clang import function_level, passes, size_options
from compiler_opt.errors import UserError
from compiler_opt.policy import policy_file, policy_text
from compiler_opt.policy.directory import PolicyDirectory
from compiler_opt.policy.exceptions import Exceptions
from compiler_opt.policy.notes import INLINING, ORDER, Notes
from compiler_opt.policy.scope import Scope

NAMES = st.text(min_size=1)


def table(entries):
    values = st.sets(entries, min_size=1, max_size=3).map(sorted).map(tuple)
    return st.dictionaries(NAMES, values, max_size=3)


def text_of(exceptions, notes=None):
    return policy_text.render(policy_text.fields("network.npz", Scope(), exceptions, notes))


@given(
    st.dictionaries(st.integers(-(2**63), 2**63 - 1), st.booleans(), max_size=3),
    table(
        st.sampled_from(size_options.OPTIONS)
        | NAMES.filter(function_level.allows).map(function_level.option)
    ),
    table(st.sampled_from(passes.SKIPS)),
    table(st.integers(0, 100_000)),
)
def test_choices_are_read_as_they_were_written(sites, options, skips, orders):
    text = text_of(Exceptions(sites, options=options, skips=skips, orders=orders))
    read = policy_file.exceptions(json.loads(text))
    assert (read.sites, read.options, read.skips, read.orders) == (sites, options, skips, orders)


def test_each_choice_stands_under_its_source_and_function_with_what_it_saved():
    at_os = function_level.option("f")
    options = {"b.o": ("-disable-lsr", at_os)}
    chosen = Exceptions({-1: True}, options=options, skips={"g": ("gvn",)}, orders={"g": (3, 7)})
    saved = {(-1, INLINING): 1, ("b.o", at_os): 2, ("g", "gvn"): 3, ("g", ORDER): 4}
    saved["b.o", "-disable-lsr"] = 5
    notes = Notes(saved, {-1: ("b.o", "f"), "g": ("a.o", "g")}, {"a.o": "/x/z.c", "b.o": "/x/y.c"})
    lines = text_of(chosen, notes).splitlines()
    assert [line.strip() for line in lines[lines.index(' "modules": {') + 1 : -2]] == [
        *('"b.o": {', '"source": "y.c",', '"options": {"-disable-lsr": 5},', '"functions": {'),
        *('"f": {"inline ffffffffffffffff": 1, "level -Os": 2}', "}", "},"),
        *('"a.o": {', '"source": "z.c",', '"functions": {'),
        *('"g": {"order 3 7": 4, "skip gvn": 3}', "}", "}"),
    ]
    read = policy_file.notes(json.loads("".join(lines)))
    assert (read.saved, read.places) == (saved, notes.places)
    more = text_of(chosen.replace(skips={"g": ("gvn", "licm")}), read).splitlines()
    assert [line[0] for line in difflib.ndiff(lines, more) if line[0] in "+-"] == ["-", "+"]


@pytest.mark.parametrize(
    ("module", "cause"),
    [
        ({"options": {"-enable-unsafe-fp-math": 0}}, "not an option that a policy may set"),
        ({"options": {"-load=plugin.so": 0}}, "not an option that a policy may set"),
        ({"functions": {"f": {"skip tailcallelim": 0}}}, "not a choice that a policy may make"),
        ({"functions": {"f:nounwind": {"level -Os": 0}}}, "not a choice that a policy may make"),
        ({"functions": {"f": {"order first": 0}}}, "invalid literal"),
        ({"functions": {"f": {f"inline {2**64:x}": 0}}}, "not the key of a call site"),
        ({"functions": ["f"]}, "no attribute"),
        ({"pass_numbers": "1,2"}, "invalid literal"),
        ({"inliner": "mine"}, "mine"),
    ],
)
def test_what_no_search_could_have_chosen_is_refused(module, cause, tmp_path):
    fields = json.loads(text_of(Exceptions())) | {"modules": {"a.o": {"source": "a.c", **module}}}
    (tmp_path / "policy.json").write_text(json.dumps(fields))
    with pytest.raises(UserError, match=f"policy.json is damaged.*{cause}"):
        PolicyDirectory(tmp_path).exceptions()
