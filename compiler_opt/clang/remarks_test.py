import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from compiler_opt.clang import remarks

FORCE_STOP = b"--- !Missed\nFunction:        f\nArgs:\n  - String:          too much.\n...\n"


def remark(caller, callee, feature):
    return (
        f"--- !Passed\nPass:            inline-ml\nFunction:        {caller}\nArgs:\n"
        f"  - Callee:          {callee}\n  - edge_count:      '{feature}'\n"
        "  - ShouldInline:    'true'\n...\n"
    ).encode()


@given(st.lists(st.integers(0, 2), min_size=1, max_size=20))
def test_remarks_without_a_question_are_skipped(mandatory_counts):
    """Before question n, and after the last, come mandatory remarks with stale features."""
    text, observations, expected = b"", [], []
    for number, count in enumerate(mandatory_counts):
        text += remark("any", "always", number) * count
        if number < len(mandatory_counts) - 1:
            text += remark(f"f{number}", f"'g.{number}'", number + 1)
            observations.append(bytes([number]))
            expected.append((b"f%d" % number, b"g.%d" % number))
    assert remarks.call_sites(io.BytesIO(text + FORCE_STOP), observations) == expected


def test_a_repeated_question_keeps_its_remark():
    text = remark("f", "g", 1) + remark("f", "h", 1) + remark("f", "always", 1)
    assert remarks.call_sites(io.BytesIO(text), [b"1", b"1"]) == [(b"f", b"g"), (b"f", b"h")]


def test_missing_remarks_are_an_error():
    with pytest.raises(ValueError, match="do not fit"):
        remarks.call_sites(io.BytesIO(), [b"1"])


def test_a_long_file_loses_no_remark_between_pieces():
    text = b"".join(remark("f", f"g{number}", number + 1) for number in range(10_000))
    found = remarks.call_sites(io.BytesIO(text), [b"%d" % number for number in range(10_000)])
    assert found == [(b"f", b"g%d" % number) for number in range(10_000)]
