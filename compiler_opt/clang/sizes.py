"""Sizes of objects and images, from llvm-size."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from compiler_opt.clang.toolchain import Toolchain
from compiler_opt.process.cancellation import CancellationManager

_FILES_PER_CALL = 500


class Size(NamedTuple):
    text: int
    data: int

    @property
    def total(self) -> int:
        return self.text + self.data


def measure(
    manager: CancellationManager, toolchain: Toolchain, files: Sequence[Path]
) -> list[Size]:
    sizes = []
    for start in range(0, len(files), _FILES_PER_CALL):
        table = manager.run([toolchain.llvm_size, "-B", *files[start : start + _FILES_PER_CALL]])
        sizes += [Size(*map(int, row.split()[:2])) for row in table.splitlines()[1:]]
    return sizes
