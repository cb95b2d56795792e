"""Takes an LTO link apart, into modules for clang to compile and a link of their objects.

A trial then compiles only the modules that it changes. lld first only resolves symbols, merges and
imports, and saves the modules that it would go on to optimize. The result is close to the real
link but not the same, so it only guides the search: nothing that users ship is linked this way.
"""

import collections
import dataclasses
import os
import re
from collections.abc import Sequence
from pathlib import Path

from compiler_opt.clang import channel, ir_dump, response_file, tools
from compiler_opt.clang.driver_command import is_linker
from compiler_opt.link import bitcode_inputs, linker_command
from compiler_opt.link.archives import Archiver, numbered
from compiler_opt.link.bitcode_inputs import MAGIC, option_name
from compiler_opt.link.lto_options import Options, Unsupported
from compiler_opt.link.spec import Archive, Argument, Object, Stored
from compiler_opt.process.cancellation import CancellationManager, ProcessFailed

# The driver gives the objects of a command that compiles and links names such as main-1a2b3c.o.
_RANDOM_PART = re.compile(r"-[0-9a-f]{6}(?=\.o$)")
_MEMBER = re.compile(r"(.*)\((.*) at \d+\)")
_THIN_FILES = {".3.import.bc": ".bc", ".thinlto.bc": ".thinlto.bc"}
_STEPS = ("2.internalize", "3.import", "4.opt")


@dataclasses.dataclass(frozen=True)
class BackEnd:
    """A ThinLTO module with its imports, or the merged module of full LTO."""

    name: str
    """The output's file name, then the input's. It is the same in any checkout."""
    flags: tuple[str, ...]
    files: dict[str, Path]
    """The module's files, by the suffix that they get in a corpus."""
    source: str


@dataclasses.dataclass(frozen=True)
class Split:
    back_ends: list[BackEnd]
    arguments: list[Argument]
    """The link's arguments, with an `Object` for each back end in place of the bitcode."""


def _require_lld(manager: CancellationManager, linker: str) -> None:
    if not is_linker(linker) or "wasm" in Path(linker).name:
        raise Unsupported(f"{Path(linker).name} does not hand out its modules, as ld.lld does")
    if not linker_command.is_lld(manager, linker):
        raise Unsupported(f"its linker is {Path(linker).name}; -fuse-ld=lld would allow it")


def split(
    manager: CancellationManager, linker: str, arguments: Sequence[str], cwd: str, folder: Path
) -> Split | None:
    """None if the link has no bitcode. Writes only in `folder`.

    Raises `Unsupported`, or `ProcessFailed` if the link would fail.
    """
    words = bitcode_inputs.joined(arguments)
    inputs = _InputCopies(Archiver(manager, Path(linker)), folder / "inputs")
    paths = bitcode_inputs.find(words, cwd)
    copies = {at: each for at, path in paths.items() if (each := inputs.copy(Path(path)))}
    if not copies:
        return None
    _require_lld(manager, linker)
    options = Options(words)
    if inputs.archives and options.excluded & {"ALL", *inputs.archives}:
        # The members become plain objects, whose symbols would be exported.
        raise Unsupported("--exclude-libs covers an archive of bitcode")
    on_copies = [str(copies[at].path) if at in copies else word for at, word in enumerate(words)]
    command = linker_command.without_outputs(linker, on_copies, cwd)
    image, reasons = folder / "image", folder / "extracted"
    step = "4.opt" if inputs.need_lto_pipeline else "2.internalize"
    saving = [f"--save-temps={name}" for name in ("resolution", "import", step[2:])]
    saving += ["--thinlto-emit-index-files", "--plugin-opt=emit-llvm", f"--why-extract={reasons}"]
    saving += ["--lto-newpm-passes=no-op-module"] * (not inputs.need_lto_pipeline)
    saving += ["--no-demangle", f"--thinlto-jobs={options.jobs}", "-o", str(image)]
    first_pass = response_file.write(folder / "arguments", [*command.arguments, *saving])
    manager.run([linker, first_pass], cwd=cwd)
    if not reasons.exists():
        return None  # It linked nothing, as with --version.

    output = Path(command.output).name
    modules = _thin_modules(folder / "image.resolution.txt", inputs.folder, Path(cwd))
    origins = _origins(manager, linker, [files[".bc"] for files in modules.values()])
    if (merged := Path(f"{image}.0.{step}.bc")).exists():
        try:
            origins = _origins(manager, linker, [merged]) + origins
            modules = {f"{output}.lto.o": {".bc": merged}, **modules}
        except ProcessFailed as failure:
            # ThinLTO has a merged module too, which is usually empty.
            if "has no datalayout" not in str(failure):
                raise
    flags = [*options.cc1(), *channel.mllvm(channel.late_stop(list(words)))]
    back_ends = [
        BackEnd(f"{output}/{name}", ("-cc1", "-triple", triple, *flags), files, source)
        for (name, files), (triple, source) in zip(modules.items(), origins, strict=True)
    ]
    if back_ends and options.passed_on:
        _require_known(manager, linker, back_ends[0].flags)
    native = _native_arguments(words, copies, [Object(each.name) for each in back_ends])
    # The first pass has checked the version script, which may name symbols that LTO removes.
    native += [*_same_members(reasons, inputs), "--undefined-version"]
    return Split(back_ends, native)


@dataclasses.dataclass(frozen=True)
class _InputCopy:
    path: Path
    # What is left of an archive without its bitcode.
    native: Archive | None = None


class _InputCopies:
    """Copies of the inputs, because lld saves each module beside the file that it came from."""

    def __init__(self, archiver: Archiver, folder: Path) -> None:
        self.folder = folder
        self.need_lto_pipeline = False
        # The inputs that are or hold bitcode, named as in lld's reports.
        self.bitcode: set[str] = set()
        self.archives: set[str] = set()
        self._archiver = archiver
        self._copies: dict[Path, _InputCopy | None] = {}
        self._names: collections.Counter[Path] = collections.Counter()

    def copy(self, path: Path) -> _InputCopy | None:
        """Copies the file once. None if it is an archive without any bitcode."""
        if (real := path.resolve()) not in self._copies:
            self._copies[real] = self._copy(path)
        return self._copies[real]

    def _copy(self, path: Path) -> _InputCopy | None:
        if self._is_bitcode(content := path.read_bytes()):
            copy = self._place(self.folder, _RANDOM_PART.sub("", path.name))
            copy.write_bytes(content)
            self.bitcode.add(str(copy))
            return _InputCopy(copy)
        members = [
            each if isinstance(each, Stored) else Stored(each.name, each.read_bytes())
            for each in self._archiver.members(path)
        ]
        kinds = [self._is_bitcode(each.content) for each in members]
        if not any(kinds):
            return None
        self.archives.add(path.name)
        copy = self._place(self.folder, path.name)
        files = [self._place(self.folder.with_name("members"), m.file_name) for m in members]
        for file, member, is_bitcode in zip(files, members, kinds, strict=True):
            file.write_bytes(member.content)
            if is_bitcode:
                self.bitcode.add(f"{copy}({file.name})")
        self._archiver.pack(copy, map(str, files))
        native = tuple(each for each, bitcode in zip(members, kinds, strict=True) if not bitcode)
        return _InputCopy(copy, Archive(path.name, native) if native else None)

    def _is_bitcode(self, content: bytes) -> bool:
        if not content.startswith(MAGIC):
            return False
        self.need_lto_pipeline |= any(name in content for name in ir_dump.TYPE_TESTS)
        return True

    def _place(self, folder: Path, name: str) -> Path:
        path = numbered(folder / Path(name).name, self._names)
        path.parent.mkdir(parents=True, exist_ok=True)
        return path


def _thin_modules(resolutions: Path, inputs: Path, cwd: Path) -> dict[str, dict[str, Path]]:
    """The files of each ThinLTO module by its name, in the order in which lld loaded them."""
    if not resolutions.exists():
        return {}  # The bitcode was all in archives that nothing needed.
    with resolutions.open(errors="surrogateescape") as lines:
        loaded = [line.removesuffix("\n") for line in lines if not line.startswith("-r=")]
    if foreign := [each for each in loaded if not Path(each).is_relative_to(inputs)]:
        for each in foreign:
            for step in (*_STEPS, "thinlto"):
                (cwd / f"{each}.{step}.bc").unlink(missing_ok=True)
        raise Unsupported(f"{foreign[0]} reaches it through a linker script or a pragma")
    modules = {}
    seen: collections.Counter[Path] = collections.Counter()
    for each in loaded:
        files = {ours: Path(each + theirs) for theirs, ours in _THIN_FILES.items()}
        if files[".bc"].exists():
            name = str(Path(each).relative_to(inputs))
            member = _MEMBER.fullmatch(name)
            modules[str(numbered(Path(*member.groups()), seen)) if member else name] = files
    return modules


def _origins(
    manager: CancellationManager, linker: str, modules: Sequence[Path]
) -> list[tuple[str, str]]:
    """Each module's triple and source. Without the triple, clang would compile for the host."""
    reader = tools.find("llvm-lto2", beside=Path(linker))
    found = []
    for start in range(0, len(modules), 500):
        table = manager.run([reader, "dump-symtab", *modules[start : start + 500]])
        found += re.findall(
            r"^target triple: (.*)\nsource filename: (.*)$", os.fsdecode(table), re.M
        )
    return found


def _require_known(manager: CancellationManager, linker: str, flags: Sequence[str]) -> None:
    clang = tools.find("clang", beside=Path(linker))
    try:
        manager.run([clang, *flags, "-x", "ir", "/dev/null", "-o", "-"])
    except ProcessFailed as failure:
        cause = " ".join(str(failure).splitlines()[1:2])
        raise Unsupported(f"clang refuses one of its LLVM options ({cause})") from None


def _native_arguments(
    words: Sequence[str], copies: dict[int, _InputCopy], objects: Sequence[Object]
) -> list[Argument]:
    """The objects go before all bitcode, so that no later archive defines their symbols first."""
    start = min(copies)
    for position in reversed(range(start)):
        if option_name(words[position]) in ("start-lib", "end-lib"):
            start = position if option_name(words[position]) == "start-lib" else start
            break
    arguments: list[Argument] = []
    for position, word in enumerate(words):
        arguments += objects if position == start else ()
        if position not in copies:
            arguments.append(word)
        elif native := copies[position].native:
            arguments.append(native)
    return arguments


def _same_members(reasons: Path, inputs: _InputCopies) -> list[Argument]:
    """Options that load each native archive member that bitcode referred to.

    LTO may drop the reference, but the member's constructors must still run. Unlike --undefined,
    --undefined-glob does not keep the symbol from --gc-sections.
    """
    rows = (line.split("\t") for line in reasons.read_text(errors="surrogateescape").splitlines())
    symbols = [row[2] for row in rows if row[0] in inputs.bitcode and row[1] not in inputs.bitcode]
    return ["--undefined-glob=" + re.sub(r"[][*?{\\]", r"\\\g<0>", each) for each in symbols]
