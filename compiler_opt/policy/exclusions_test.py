import pytest

from compiler_opt.policy import exclusions

SOURCE = "/home/test/fw/src/drivers/usb/isr.c"


@pytest.mark.parametrize(
    "glob",
    [
        *("isr.c", "*isr*", "*.c", "usb/isr.c", "./usb/*.c", "../src/drivers/usb/isr.c", SOURCE),
        *("drivers/", "drivers/*", "*/drivers/*", "src/**/isr.c", "**/usb/**", "src/drivers"),
    ],
)
def test_a_glob_matches_the_end_of_a_path_or_a_folder_on_it(glob):
    assert exclusions.matches_file(glob, SOURCE)


@pytest.mark.parametrize("glob", ["sr.c", "*test*", "drivers", "drivers/*.c", "src/usb/*"])
def test_and_nothing_else(glob):
    assert not exclusions.matches_file(glob, SOURCE)


@pytest.mark.parametrize(
    ("regex", "names"),
    [
        ("^Motor::step$", ["Motor::step(int)"]),
        ("_ZN5Motor", ["Motor::step(int)"]),
        ("^(tick|poll)$", ["tick", "(anonymous namespace)::poll()"]),
        ("^step", []),
    ],
)
def test_a_regex_is_searched_for_in_each_spelling(regex, names):
    symbols = ["_ZN5Motor4stepEi", "tick.llvm.123", "_ZN12_GLOBAL__N_14pollEv", "_Zoops"]
    assert [name for _, name in exclusions.matching_functions([regex], symbols)] == names


@pytest.mark.parametrize(
    ("glob", "matches"),
    [("test/*", False), ("test/**", False), ("home/", False), ("src/", True), ("fw/src/*", True)],
)
def test_folders_above_the_project_do_not_count(glob, matches):
    assert exclusions.matches_file(glob, SOURCE, "/home/test/fw/small/saved_policy") == matches
