"""Reads the module that `-fembed-bitcode=all` left in an object."""

import dataclasses
import io
from pathlib import Path

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile

from compiler_opt.clang import tools
from compiler_opt.corpus.outcome import ExtractOutcome, NoModule
from compiler_opt.link.formats import ARCHIVES, BITCODE, Format
from compiler_opt.process.cancellation import CancellationManager, ProcessFailed

_MACH_O_NAMES = {"command": "__LLVM,__cmdline", "bitcode": "__LLVM,__bitcode"}


@dataclasses.dataclass(frozen=True)
class EmbeddedSections:
    """Where objects keep their command and their bitcode, and the tool for non-ELF objects."""

    command: str = ".llvmcmd"
    bitcode: str = ".llvmbc"
    objcopy_path: str | None = None

    def read(self, path: Path, manager: CancellationManager) -> tuple[bytes, bytes]:
        """The object's command and bitcode. Raises `NoModule` unless it has both."""
        try:
            content = path.read_bytes()
        except FileNotFoundError:
            raise NoModule(ExtractOutcome.MISSING, f"there is no {path}") from None
        except OSError as error:
            raise NoModule(ExtractOutcome.UNREADABLE, error.strerror or "") from None
        if Format.of(content) is Format.MACH_O and self.bitcode == EmbeddedSections.bitcode:
            return dataclasses.replace(self, **_MACH_O_NAMES).read(path, manager)
        if content.startswith(BITCODE):
            raise NoModule(ExtractOutcome.NOT_EMBEDDED, "it was compiled with -flto")
        if content.startswith(ARCHIVES):
            raise NoModule(
                ExtractOutcome.UNREADABLE, "it is an archive, but empty or not named *.a"
            )
        # Most objects of an ordinary build end here, unparsed. Mach-O names are "segment,section".
        if self.bitcode.rpartition(",")[2].encode() not in content:
            raise NoModule(ExtractOutcome.NOT_EMBEDDED, f"it has no section {self.bitcode}")
        if content.startswith(Format.ELF.value):
            command, bitcode = self._from_elf(content)
        else:
            command, bitcode = self._from_objcopy(path, manager)
        if not bitcode.startswith(BITCODE):
            raise NoModule(ExtractOutcome.NOT_EMBEDDED, f"it has no bitcode in {self.bitcode}")
        if not command.startswith(b"-cc1\0"):
            raise NoModule(ExtractOutcome.NOT_EMBEDDED, f"it has no cc1 command in {self.command}")
        if b"\0-cc1\0" in command:
            raise NoModule(ExtractOutcome.UNREADABLE, "it was linked from several objects")
        return command, bitcode

    def _from_elf(self, content: bytes) -> tuple[bytes, bytes]:
        found: dict[str, bytes] = {}
        try:
            elf = ELFFile(io.BytesIO(content))
            # Both come after the sections of the functions, which can number thousands.
            for section in map(elf.get_section, reversed(range(elf.num_sections()))):
                if section.name in (self.command, self.bitcode):
                    found[section.name] = section.data()
                if len(found) == 2:
                    break
        except (ELFError, OverflowError, ValueError) as error:
            raise NoModule(
                ExtractOutcome.UNREADABLE, f"it is damaged or cut off: {error}"
            ) from None
        return found.get(self.command, b""), found.get(self.bitcode, b"")

    def _from_objcopy(self, path: Path, manager: CancellationManager) -> tuple[bytes, bytes]:
        objcopy = tools.find("llvm-objcopy", self.objcopy_path)
        with manager.scratch_folder() as folder:
            dumps = [f"--dump-section={self.command}=cmd", f"--dump-section={self.bitcode}=bc"]
            try:
                manager.run([objcopy, *dumps, path, "copy"], cwd=folder)
            except ProcessFailed as error:
                raise NoModule(ExtractOutcome.UNREADABLE, str(error)) from None
            return (folder / "cmd").read_bytes(), (folder / "bc").read_bytes()
