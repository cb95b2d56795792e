import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from compiler_opt.clang import machine_code


@pytest.mark.parametrize("triple", ["x86_64-linux", "thumbv7m-none-eabi", "powerpc64-linux"])
def test_only_the_code_counts(toolchain, triple):
    def digest(name, factor, *flags):
        text = f'const char *name = "{name}"; int f(int x) {{ return x * {factor}; }}'
        command = [toolchain.clang, f"--target={triple}", "-Oz", *flags, "-xc", "-c", "-", "-o-"]
        made = subprocess.run(command, input=text.encode(), capture_output=True, check=True)
        return machine_code.digest(made.stdout)

    assert digest("here", 77) == digest("elsewhere", 77, "-g") != digest("here", 79)


@given(st.sampled_from([b"", b"\x7fELF", b"\x7fELF\2\1", b"\x7fELF\1\2"]), st.binary(max_size=90))
def test_any_file_has_a_digest(start, rest):
    assert len(machine_code.digest(start + rest)) == 16
