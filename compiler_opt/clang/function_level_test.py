from hypothesis import given
from hypothesis import strategies as st

from compiler_opt.clang import function_level


@given(st.text("a_$?@=:, "))
def test_an_option_gives_back_its_symbol_unless_llvm_would_cut_that(symbol):
    is_whole = ":" not in symbol
    assert function_level.symbol_in(function_level.option(symbol)) == symbol * is_whole


def test_other_attributes_and_whole_modules_are_not_its_options():
    others = [f"-force-remove-attribute={each}" for each in ("f:sspstrong", "minsize", ":minsize")]
    assert function_level.symbols_in([*others, function_level.option("f")]) == {"f"}
