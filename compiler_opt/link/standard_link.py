"""The standard link, which takes any set of objects of one format and keeps every function.

Like any link that is set up for size, it drops repeated COMDAT groups and folds identical code.
"""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from compiler_opt.clang import response_file, tools
from compiler_opt.clang.toolchain import Toolchain
from compiler_opt.link import mach_o
from compiler_opt.link.formats import Format
from compiler_opt.process.cancellation import CancellationManager, ProcessFailed

_ELF = (
    *("-static", "--unresolved-symbols=ignore-all", "--allow-multiple-definition"),
    *("--noinhibit-exec", "--eh-frame-hdr", "--icf=safe", "--entry=0"),
)
# wasm-ld folds nothing. Its --no-gc-sections would keep every copy of a COMDAT group.
_WASM = ("--no-entry", "--allow-undefined", "--export-all", "--no-demangle")
_FIRST_WASM_LD_WITH_MULTIPLE_DEFINITIONS = 20
_MACH_O = ("-dylib", "-undefined", "dynamic_lookup", "--icf=safe", "-no_adhoc_codesign")
_COFF = ("/dll", "/noentry", "/force", "/nodefaultlib", "/opt:noref,safeicf", "/lldmingw")


def run(
    manager: CancellationManager, toolchain: Toolchain, objects: Iterable[bytes], folder: Path
) -> Path:
    """Returns the image, which is in `folder`."""
    names, first = [], b""
    for number, content in enumerate(objects):
        first = first or content
        names.append(f"{number}.o")
        (folder / names[-1]).write_bytes(content)
    command = [*_command(toolchain, first), response_file.write(folder / "objects", names)]
    try:
        manager.run(command, cwd=folder)
    except ProcessFailed:
        if Format.of(first) is not Format.MACH_O:
            raise
        _weaken_duplicates(manager, toolchain, names, folder)
        manager.run(command, cwd=folder)
    return folder / "image"


def _command(toolchain: Toolchain, sample: bytes) -> list[str | Path]:
    kind = Format.of(sample)
    common = ("--threads=1", "-o", "image")
    if kind is Format.WASM:
        lenient = toolchain.major >= _FIRST_WASM_LD_WITH_MULTIPLE_DEFINITIONS
        flags = [*_WASM, *["--allow-multiple-definition"] * lenient]
        return [tools.find("wasm-ld", beside=toolchain.clang), *flags, *common]
    if kind is Format.MACH_O:
        summary = mach_o.read(sample)
        # The system's version changes only the fix-ups, which are in no section.
        system = ["-platform_version", str(summary.platform), "1", "1"]
        linker = tools.find("ld64.lld", beside=toolchain.clang)
        return [linker, "-arch", summary.architecture, *system, *_MACH_O, *common]
    if kind is Format.COFF:
        return [tools.find("lld-link", beside=toolchain.clang), *_COFF, "/threads:1", "/out:image"]
    return [toolchain.linker, *_ELF, *common]


def _weaken_duplicates(
    manager: CancellationManager, toolchain: Toolchain, names: list[str], folder: Path
) -> None:
    """ld64.lld has no option that allows a second definition, such as another program's main."""
    listing: list[str | Path] = [
        toolchain.llvm_nm,
        "--print-file-name",
        "--extern-only",
        "--defined-only",
        "-m",
    ]
    table = manager.run([*listing, response_file.write(folder / "listed", names)], cwd=folder)
    strong = re.findall(
        rb"^(\d+\.o): \w+ \(\S+\) (?:private )?external (?:\[.*\] )?(.+)", table, re.M
    )
    owners: dict[bytes, bytes] = {}
    repeated: dict[str, list[str]] = {}
    for name, symbol in strong:
        if owners.setdefault(symbol, name) != name:
            repeated.setdefault(name.decode(), []).append(f"--weaken-symbol={os.fsdecode(symbol)}")
    for name, flags in repeated.items():
        manager.run([tools.find("llvm-objcopy", beside=toolchain.clang), *flags, name], cwd=folder)
