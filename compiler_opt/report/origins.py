"""Which source file each function comes from, and whose code differs, by the objects."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from compiler_opt.clang.toolchain import Toolchain
from compiler_opt.link.elf import elf
from compiler_opt.link.formats import BITCODE, Format
from compiler_opt.link.image import symbol_id
from compiler_opt.process.cancellation import CancellationManager


class Origins(NamedTuple):
    # By symbol id: the first source in link order that has the function. With static functions of
    # one name, it is the first in which that function differs.
    sources: dict[int, str]
    # The functions whose code differs in that object. Only ELF objects tell.
    altered: set[int]


def read(
    manager: CancellationManager, toolchain: Toolchain, modules: Sequence[tuple[str, Path, Path]]
) -> Origins:
    """`modules` are each a source, its plain object and its object under the policy."""

    def functions(path: Path) -> dict[bytes, tuple[bool, bytes]]:
        """Whether each is static, and its code."""
        content = path.read_bytes()
        if content.startswith(BITCODE) or Format.of(content) is not Format.ELF:
            names = manager.run([toolchain.llvm_nm, "--defined-only", "--just-symbol-name", path])
            return dict.fromkeys(names.splitlines(), (False, b""))
        file = elf.Elf(io.BytesIO(content))
        return {
            each.name: (each.binding == elf.LOCAL, content[start : start + each.size])
            for each in file.symbols()
            if each.type == elf.FUNC and each.section > 0
            for start in [file.sections[each.section].offset + file.code_address(each.value)]
        }

    found = Origins({}, set())
    for source, plain, ours in modules:
        before, after = functions(plain), functions(ours)
        for name, (is_static, _) in (before | after).items():
            function, differs = symbol_id(name), before.get(name) != after.get(name)
            if function not in found.sources or (
                is_static and differs and function not in found.altered
            ):
                found.sources[function] = source
                found.altered.update([function] * differs)
    return found
