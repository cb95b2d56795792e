import struct

from hypothesis import given
from hypothesis import strategies as st

from compiler_opt.clang import allocation_order

ORDERS = st.lists(st.integers(0, 100_000), max_size=6)


def priority(order, size, stage, weight):
    question = struct.pack("=qqf", size, stage, weight)
    return struct.unpack("=f", allocation_order.advisor(order)(question))[0]


@given(ORDERS, st.integers(0, 2**32), st.floats(0, width=32))
def test_a_priority_is_a_whole_number_and_values_to_split_come_last(order, size, weight):
    first = priority(order, size, 1, weight)
    assert first.is_integer() and priority(order, 2**32, 2, weight) < first < 2**24


def test_the_first_formula_goes_by_the_number_of_uses():
    assert priority((0,), 99, 1, 0.5) == priority((), 99, 1, 0.5)
    # 2**23 + 2**15 * ln(100 * 0.5)
    assert priority((0,), 99, 1, 0.5) == 8_516_797


def test_stored_orders_keep_their_meaning():
    found = [priority((3, 1005, 77), size, 1, 0.25) for size in (16, 32, 48, 64)]
    assert found == [8_166_368, 8_343_181, 8_188_315, 8_174_901]
