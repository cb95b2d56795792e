"""Random choices of every kind for one Csmith program, far more of them than a search keeps."""

import re
from pathlib import Path

import numpy as np

from compiler_opt.clang import allocation_order, function_level, passes, size_options
from compiler_opt.clang.ir_dump import MERGED
from compiler_opt.launcher.linking import name_in_policy
from compiler_opt.policy.exceptions import Exceptions

_FUNCTION = re.compile(r"\b(?:func_\d+|safe_\w+|main|crc32_\w+|transparent_crc\w*)")
_SKIPPED_SHARE, _OPTIONS_SHARE, _AT_OS_SHARE = 0.15, 0.25, 0.5


def for_program(source: Path, output: str, rng: np.random.Generator) -> Exceptions:
    """For the compile of `source` to `output`.o, and for the link of that to `output`."""
    functions = sorted(set(_FUNCTION.findall(source.read_text())))
    options = {
        size_options.name_of(each): each
        for each in size_options.OPTIONS
        if rng.random() < _OPTIONS_SHARE
    }
    levels = [function_level.option(f) for f in functions if rng.random() < _AT_OS_SHARE]
    modules = {
        name_in_policy(f"{output}.o", output): source.name,
        name_in_policy(MERGED, output): MERGED,
    }
    return Exceptions(
        model_modules=modules,
        options=dict.fromkeys(modules, (*options.values(), *levels, allocation_order.OPTION)),
        # A wrong guess, as after an edit. The launcher has to find the right numbers.
        pass_numbers=dict.fromkeys(modules, "1"),
        skips={f: [s for s in passes.SKIPS if rng.random() < _SKIPPED_SHARE] for f in functions},
        orders={f: rng.integers(100_000, size=rng.integers(1, 4)).tolist() for f in functions},
    )
