from buildbot.benchmark import tables


def test_a_spread_shows_the_range_only_if_there_is_one():
    assert tables.spread([1, 2, 6]) == "3.00 (1.00 to 6.00)"
    assert tables.spread([-0.001, 0.001]) == "0.00"


def test_empty_columns_are_left_out():
    table = tables.markdown("T", ["a", "b", "c"], [["1", "", "3"]])
    assert table == "### T\n\n| a | c |\n| --- | --- |\n| 1 | 3 |\n"
