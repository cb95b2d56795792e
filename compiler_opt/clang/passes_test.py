import re
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from compiler_opt.clang import channel, passes
from compiler_opt.testing import loops

TRIPLES = ("x86_64-linux-gnu", "thumbv7em-none-eabi", "aarch64-linux-gnu")


def listed(toolchain, numbers=(), triple=TRIPLES[0], more=()):
    """What clang prints when it skips the runs with those numbers."""
    command = [toolchain.clang, f"--target={triple}", "-Oz", "-xc", "-c", "-", "-o/dev/null", *more]
    command += channel.mllvm(passes.options(numbers, listed=True))
    text = loops.sources()["loops0.c"] + "\n#warning kept\n"
    return subprocess.run(command, input=text.encode(), capture_output=True, check=True).stderr


@given(st.sets(st.integers(1, 40)))
def test_the_intervals_hold_every_number_but_the_skipped(skipped):
    [option] = passes.options(sorted(skipped), listed=True)
    intervals = [tuple(map(int, each.split("-"))) for each in option.partition("=")[2].split(",")]
    assert all(len(set(each)) == len(each) for each in intervals)  # LLVM refuses 7-7.
    running = {n for n in range(1, 50) if any(each[0] <= n <= each[-1] for each in intervals)}
    assert running == set(range(1, 50)) - skipped and intervals == sorted(intervals)


@given(st.binary().filter(lambda printed: b"BISECT" not in printed))
def test_other_messages_stay_as_they_are(printed):
    assert passes.split_listing(printed) == ({}, printed)


def test_the_numbers_skip_just_those_passes_in_just_those_functions(toolchain):
    listing, rest = passes.split_listing(listed(toolchain))
    assert b"kept" in rest and b"BISECT" not in rest
    skips = {"scan_0": ["instcombine#2", "machine-sink"], "sort_2": ["licm"], "gone": ["gvn"]}
    printed = listed(toolchain, passes.numbers_of(skips, listing)).decode()
    skipped = re.findall(r"NOT running pass \((\d+)\) (\S+) on .*?(\w+_\d)\)?$", printed, re.M)
    assert {each[1:] for each in skipped} == {
        ("instcombine", "scan_0"),
        ("machine-sink", "scan_0"),
        ("licm", "sort_2"),
    }
    assert len(skipped) == printed.count("NOT running")
    combines = re.findall(r"\((\d+)\) instcombine on scan_0", printed)
    assert [number for number, name, _ in skipped if name == "instcombine"] == combines[1:2]


def test_two_runs_of_llvm_in_one_command_give_no_numbers(toolchain):
    listing, rest = passes.split_listing(2 * listed(toolchain))
    assert not listing and b"BISECT" not in rest


def test_a_loop_pass_of_the_back_end_belongs_to_its_function(toolchain):
    listing = passes.split_listing(listed(toolchain))[0]
    assert len(listing["sort_0"]["Loop Strength Reduction"]) == 2
    assert len(listing["scan_0"]["Loop Strength Reduction"]) == 1


def test_clang_runs_every_pass_that_a_policy_may_skip(toolchain):
    listings = [passes.split_listing(listed(toolchain, triple=each))[0] for each in TRIPLES]
    unknown = [
        skip
        for skip in (*passes.IN_MIDDLE_END, *passes.IN_BACK_END)
        if not any(passes.numbers_of({"sort_0": [skip]}, listing) for listing in listings)
    ]
    assert not unknown


@pytest.mark.parametrize("name", ["tailcallelim", "codegenprepare", "sroa", "stack-protector"])
def test_passes_for_tail_calls_the_stack_and_hardening_always_run(name):
    assert name not in (*passes.IN_MIDDLE_END, *passes.IN_BACK_END)


def test_a_static_function_keeps_its_key_in_a_thinlto_link():
    assert passes.function_key("helper.llvm.1234") == passes.function_key("\1helper") == "helper"
