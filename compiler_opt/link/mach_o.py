"""What the load commands of a Mach-O file tell: its machine, its platform and its sizes."""

import dataclasses
import struct

_ARCHITECTURES = {0x01000007: "x86_64", 0x0100000C: "arm64", 0x0200000C: "arm64_32"}
_MAGIC_64 = 0xFEEDFACF
# By load command: the bytes before its sections, and a section's segment, size and flags.
_SEGMENTS = {0x01: (56, "<16x16s4xI16xI8x"), 0x19: (72, "<16x16s8xQ16xI12x")}
_BUILD_VERSION = 0x32
# Code for older systems has a load command per platform: macOS, iOS, tvOS and watchOS.
_OLDER_PLATFORMS = {0x24: 1, 0x25: 2, 0x2F: 3, 0x30: 4}
_ZERO_FILLED = (0x01, 0x0C, 0x12)
_NOT_LOADED = (b"__DWARF", b"__LLVM", b"__LD")


@dataclasses.dataclass
class Summary:
    architecture: str
    # Apple's number for it, which the linker also takes.
    platform: int = 1
    text: int = 0
    data: int = 0


def read(content: bytes) -> Summary:
    """Adds up the sections, because llvm-size would count an image's segments in whole pages."""
    magic, machine, count = struct.unpack_from("<II8xI", content)
    found = Summary(_ARCHITECTURES.get(machine, f"{machine:#x}"))
    start = 32 if magic == _MAGIC_64 else 28
    for _ in range(count):
        command, length, first_field = struct.unpack_from("<III", content, start)
        if command == _BUILD_VERSION:
            found.platform = first_field
        elif command in _OLDER_PLATFORMS:
            found.platform = _OLDER_PLATFORMS[command]
        elif command in _SEGMENTS:
            header, fields = _SEGMENTS[command]
            sections = content[start + header : start + length]
            for segment, size, flags in struct.iter_unpack(fields, sections):
                if segment.startswith(b"__TEXT"):
                    found.text += size
                elif flags & 0xFF not in _ZERO_FILLED and not segment.startswith(_NOT_LOADED):
                    found.data += size
        start += length
    return found
