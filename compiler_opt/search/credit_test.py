import pytest
from hypothesis import given
from hypothesis import strategies as st

from compiler_opt.build.build import CallGraph
from compiler_opt.link.image import Placement
from compiler_opt.search.credit import Reach, assign


def layout(**copies):
    """`f_g=10` is one copy of 10 bytes that holds both f and g."""
    return {
        function: Placement(address, size)
        for address, (names, size) in enumerate(copies.items())
        for function in names.split("_")
    }


def saved(changes, before, after, inlined_into=None, called_by=None):
    graph = CallGraph(inlined_into or {}, called_by or {})
    changes = {callee: Reach(callers, [callee]) for callee, callers in changes.items()}
    return {
        cause: credit.saved for cause, credit in assign(changes, before, after, [graph] * 2).items()
    }


def test_a_vanished_callee_pays_for_its_callers_growth():
    assert saved({"g": ["f"]}, layout(f=20, g=50, h=9), layout(f=45, h=9)) == {"g": 25}


def test_a_change_reaches_what_its_caller_was_inlined_into():
    assert saved({"g": ["f"]}, layout(top=20, g=5), layout(top=30, g=5), {"f": ["top"]}) == {
        "g": -10
    }


def test_removing_a_folded_function_saves_nothing():
    assert saved({"g": ["f"]}, layout(f=20, g_twin=50), layout(f=45, twin=50)) == {"g": -25}


def test_breaking_a_fold_costs_a_whole_copy_even_at_the_same_size():
    assert saved({"g": ["f"]}, layout(f_twin=20, g=5), layout(f=20, twin=20, g=5)) == {"g": -20}


def test_a_broken_fold_is_followed_to_the_callers_that_it_unfolds():
    before, after = layout(f_twin=20, a_b=30), layout(f=20, twin=20, a=30, b=30)
    assert saved({"g": ["f"]}, before, after, called_by={"f": ["a"], "twin": ["b"]}) == {"g": -50}


def test_a_change_pays_for_the_last_call_that_follows_it():
    graphs = [CallGraph({}, {"g": ["f", "h"]}), CallGraph({"g": ["f", "h"]}, {})]
    credits = assign({"g": Reach(["f"], ["g"])}, layout(f=9, g=50, h=9), layout(f=49, h=49), graphs)
    assert credits["g"].saved == -30


def test_an_alias_changes_with_its_function():
    assert saved({"g": ["f"]}, layout(f_alias=20), layout(f_alias=12)) == {"g": 8}


def test_a_shared_caller_is_split_and_marked_as_disputed():
    changes = {"g": Reach(["f"], ["g"]), "h": Reach(["f"], ["h"])}
    credits = assign(changes, layout(f=20), layout(f=30), [CallGraph({}, {})] * 2)
    assert [(each.saved, each.disputed) for each in credits.values()] == [(-5, 5), (-5, 5)]


LAYOUTS = st.dictionaries(st.integers(0, 9), st.integers(0, 5)).map(
    lambda addresses: {f: Placement(address, 7 + 3 * address) for f, address in addresses.items()}
)


@given(LAYOUTS, LAYOUTS, st.lists(st.integers(0, 3), min_size=10, max_size=10))
def test_credit_adds_up_to_the_whole_difference(before, after, owners):
    changes = {cause: [f for f in range(10) if owners[f] == cause] for cause in owners}
    old, new = (sum(copy.size for copy in set(side.values())) for side in (before, after))
    assert sum(saved(changes, before, after).values()) == pytest.approx(old - new)
