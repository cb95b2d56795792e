import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from compiler_opt.clang import passes, size_options
from compiler_opt.errors import UserError
from compiler_opt.policy.exceptions import Exceptions


def table(entries):
    values = st.lists(entries, min_size=1, max_size=3).map(tuple)
    return st.dictionaries(st.text(min_size=1), values, max_size=3)


@given(
    table(st.sampled_from(size_options.OPTIONS)),
    table(st.sampled_from([*passes.IN_MIDDLE_END, *passes.IN_BACK_END])),
    table(st.integers(0, 100_000)),
)
def test_choices_are_read_as_they_were_written(options, skips, orders):
    text = Exceptions(options=options, skips=skips, orders=orders).to_json()
    read = Exceptions.parse(text.encode(), "exceptions.json")
    assert (read.options, read.skips, read.orders) == (options, skips, orders)


@pytest.mark.parametrize(
    ("field", "value", "cause"),
    [
        ("options", "-enable-unsafe-fp-math", "not an option that a policy may set"),
        ("options", "-load=plugin.so", "not an option that a policy may set"),
        ("skips", "tailcallelim", "not a pass that a policy may skip"),
        ("orders", "first", "invalid literal"),
        ("pass_numbers", "1,2", "only numbers"),
    ],
)
def test_what_no_search_could_have_chosen_is_refused(field, value, cause):
    fields = json.loads(Exceptions().to_json()) | {field: {"f": value}}
    with pytest.raises(UserError, match=f"exceptions.json is damaged.*{cause}"):
        Exceptions.parse(json.dumps(fields).encode(), "exceptions.json")
