import pytest
from hypothesis import given
from hypothesis import strategies as st

from compiler_opt.clang.side_outputs import without_side_outputs
from compiler_opt.corpus.flag_edits import FlagEdits
from compiler_opt.errors import UserError

COMMAND = "-cc1 -triple x86 -fno-pic -Oz -std=c11 -mllvm -enable-x -target-feature -avx -g"


@pytest.mark.parametrize(
    ("edits", "old", "new"),
    [
        ({"delete": ["-fno-pic"]}, " -fno-pic", ""),
        ({"delete": ["-triple"]}, " -triple x86", ""),
        ({"delete": ["-std"]}, " -std=c11", ""),
        ({"delete": ["-enable-x"]}, " -mllvm -enable-x", ""),
        ({"delete": ["-target-feature"]}, " -target-feature -avx", ""),
        ({"delete": ["-g"]}, " -g", ""),
        ({"replace": {"-triple": "arm"}}, "x86", "arm"),
        ({"replace": {"-std": "c17"}}, "c11", "c17"),
    ],
)
def test_an_edit_changes_only_its_flag(edits, old, new):
    assert FlagEdits(**edits).apply(COMMAND.split()) == COMMAND.replace(old, new).split()


@pytest.mark.parametrize(
    ("edits", "message"),
    [
        ({"replace": {"-absent": "1"}}, "-absent exactly once"),
        ({"replace": {"-Oz": "1"}}, "which has none"),
        ({"add": ["-std=c99"], "delete": ["-std"]}, "in two of"),
    ],
)
def test_bad_edits_are_refused(edits, message):
    with pytest.raises(UserError, match=message):
        FlagEdits(**edits).apply(COMMAND.split())


KEPT = [["-Oz"], ["-triple", "x86"], ["-mllvm", "-stats-file=x"]]
DROPPED = [
    ["-MD"],
    ["-MF", "a.d"],
    ["-split-dwarf-output", "a.dwo"],
    ["-Xclang", "-fembed-bitcode=all"],
]


@given(st.lists(st.sampled_from(KEPT + DROPPED)))
def test_side_outputs_go_and_all_else_stays(groups):
    kept = [word for group in groups if group in KEPT for word in group]
    assert without_side_outputs([word for group in groups for word in group]) == kept
