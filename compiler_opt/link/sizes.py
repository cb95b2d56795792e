"""Sizes of objects and images, as llvm-size counts them."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from compiler_opt.clang.toolchain import Toolchain
from compiler_opt.link import mach_o
from compiler_opt.link.elf import elf
from compiler_opt.link.formats import Format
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
        batch = files[start : start + _FILES_PER_CALL]
        table = manager.run([toolchain.llvm_size, "-B", *batch])
        # llvm-size prints its heading again whenever the format changes.
        rows = [row.split() for row in table.splitlines() if row.lstrip()[:1].isdigit()]
        for path, row in zip(batch, rows, strict=True):
            if Format.of_file(path) is Format.MACH_O:
                summary = mach_o.read(path.read_bytes())
                sizes.append(Size(summary.text, summary.data))
            else:
                sizes.append(Size(int(row[0]), int(row[1])))
    return sizes


def of_objects(
    manager: CancellationManager, toolchain: Toolchain, objects: Collection[bytes]
) -> list[Size]:
    with manager.scratch_folder() as folder:
        paths = [folder / f"{number}.o" for number in range(len(objects))]
        for path, content in zip(paths, objects, strict=True):
            path.write_bytes(content)
        return measure(manager, toolchain, paths)


def flash_and_ram(image: elf.Elf) -> tuple[int, int]:
    """Flash is all that the image stores. RAM is data, bss and the code that start-up copies."""
    copied = image.copied()
    flash = ram = 0
    for index, section in enumerate(image.sections):
        if section.is_loaded:
            is_stored = section.type != elf.NOBITS
            flash += section.size * is_stored
            ram += section.size * (section.is_writable or not is_stored or index in copied)
    return flash, ram
