"""The flags that can make a program smaller, and what each one costs."""

import dataclasses
from typing import Literal


@dataclasses.dataclass(frozen=True)
class SizeFlag:
    # With spaces between. Those for the link are spelled as the compiler takes them.
    compile: str
    link: str
    gives_up: str
    # Harmless means that the program can do all that it could, and needs nothing more. It may be
    # slower to build or to run. Firmware relies on things that a linker cannot see.
    harmless: Literal["always", "if hosted", "never"] = "never"
    # What some part of the build must be, for the flag to be tried.
    needs: Literal["", "c++", "hosted", "exporting", "shared", "shared c++", "riscv"] = ""
    needs_lld: bool = False

    @property
    def words(self) -> str:
        return " ".join(dict.fromkeys([*self.compile.split(), *self.link.split()]))

    @property
    def where(self) -> str:
        return " and ".join(["compile"] * bool(self.compile) + ["link"] * bool(self.link))

    @property
    def uses_lto(self) -> bool:
        return "-flto" in self.link

    @property
    def linker_options(self) -> list[str]:
        """As the linker itself takes them."""
        own = (word for word in self.link.split() if word.startswith("-Wl,"))
        return [option for word in own for option in word.split(",")[1:]]


_KEEP = "code that nothing refers to needs KEEP in a linker script, or the used attribute"
_VISIBLE = "other files can use only the symbols that you mark as visible"
_VIRTUAL = "-fwhole-program-vtables -fvirtual-function-elimination"

# Those that need no compile come first, and then those that save most, since time may run out.
SIZE_FLAGS = (
    SizeFlag("", "-Wl,--gc-sections", _KEEP, "if hosted"),
    SizeFlag("", "-Wl,--icf=safe", "a debugger may name a function's twin", "always", "", True),
    SizeFlag("", "-Wl,--icf=all", "pointers to two functions may compare equal", needs_lld=True),
    SizeFlag("", "-Wl,-O2", "a little link time", "always"),
    SizeFlag("", "-Wl,-z,pack-relative-relocs", "needs glibc 2.36 or musl 1.2.4", needs="hosted"),
    SizeFlag("", "-Wl,--hash-style=gnu", "needs a loader that knows GNU hashes", needs="hosted"),
    SizeFlag("", "-Wl,-Bsymbolic-functions", "its own calls cannot be interposed", needs="shared"),
    SizeFlag("-Oz", "", "speed", "always"),
    SizeFlag("-ffunction-sections -fdata-sections", "-Wl,--gc-sections", _KEEP, "if hosted"),
    SizeFlag(
        "-fno-asynchronous-unwind-tables -fno-unwind-tables",
        "",
        "backtraces, and exceptions that pass through C code",
    ),
    SizeFlag("-flto", "-flto", "link time, and the borders between files", "if hosted", "", True),
    SizeFlag("-flto=thin", "-flto=thin", "the borders between files", "if hosted", needs_lld=True),
    SizeFlag("-fvisibility=hidden", "", _VISIBLE, needs="exporting"),
    SizeFlag(
        "-fvisibility-inlines-hidden",
        "",
        "an inline method has another address in each library",
        needs="shared c++",
    ),
    SizeFlag(
        "-fno-semantic-interposition", "", "its own calls cannot be interposed", needs="shared"
    ),
    SizeFlag("-fomit-frame-pointer", "", "profilers and fault handlers that walk frame pointers"),
    SizeFlag("-fno-omit-frame-pointer", "", "a register, and a little speed", "always", "hosted"),
    SizeFlag(
        f"-flto -fvisibility=hidden {_VIRTUAL}",
        "-flto",
        f"{_VISIBLE}, and they cannot derive from your classes",
        needs="c++",
        needs_lld=True,
    ),
    SizeFlag("-fno-exceptions", "", "exceptions, and cleaning up after a library's", needs="c++"),
    SizeFlag("-fno-rtti", "", "typeid and dynamic_cast", needs="c++"),
    SizeFlag("-DNDEBUG", "", "the checks of assert"),
    SizeFlag("-msave-restore", "", "a little speed in each call", "always", "riscv"),
    SizeFlag("-fno-stack-protector", "", "the check for overrun stack buffers"),
)
