"""What a link's options mean for a policy, and for a clang that compiles one of its modules.

The launcher imports this on every link, so it stays clear of slow imports.
"""

import os
from _collections_abc import Iterator, Sequence

from compiler_opt.link.bitcode_inputs import option_name

# Earlier versions take no archives in a distributed link, and do not use the ThinLTO cache.
FIRST_LLD_TO_DISTRIBUTE = 22

# These names lack the prefix "lto-", so that they also match the values of -plugin-opt.
# With one of these, the link generates no code or inlines nothing.
_WITHOUT_INLINING = ("thinlto-index-only", "emit-llvm", "O0")
# These change LTO's passes, or hand them to another program.
_REFUSED = (
    *("newpm-passes", "sample-profile", "cs-profile-generate", "cs-profile-file"),
    *("cs-profile-path", "load-pass-plugin", "lto", "unified-lto", "emit-asm"),
    *("thinlto-distributor", "thinlto-single-module"),
)
# The options about LTO that a distributed compile repeats, or that do not concern it.
_DISTRIBUTABLE = (
    *("O2", "O3", "thinlto", "jobs", "thinlto-jobs", "thinlto-cache-dir", "thinlto-cache-policy"),
    *("cache-dir", "cache-policy", "whole-program-visibility", "partitions", "mllvm"),
)
_ABOUT_LTO = ("lto-", "thinlto-", "opt-remarks", "fat-lto", "save-temps", "time-trace")
# These print or match the names of LTO's objects, which in a distributed link hold a process id.
_NAMING_OBJECTS = (
    *("T", "script", "default-script", "dT", "M", "Map", "print-map", "cref", "t", "trace"),
    *("y", "trace-symbol", "verbose", "reproduce", "r", "i", "relocatable"),
)
# LLVM options that tools other than clang register, and the cc1 flag for each.
_CC1_SWITCHES = {
    "emulated-tls": "-femulated-tls",
    "enable-tlsdesc": "-enable-tlsdesc",
    "stack-size-section": "-fstack-size-section",
}
_CC1_OPTIONS = {
    "mcpu": "-target-cpu {}",
    "target-abi": "-target-abi {}",
    "relocation-model": "-mrelocation-model {}",
    "code-model": "-mcmodel={}",
    "debugger-tune": "-debugger-tuning={}",
}
# lld turns these on whatever it is told.
_ALWAYS = ("function-sections", "data-sections", "addrsig")
_SEPARATE_VALUE = ("mllvm", "plugin-opt", "threads", "thinlto-jobs", "exclude-libs")
_POSITION_INDEPENDENT = {"pie": True, "pic-executable": True, "no-pie": False}


class Unsupported(Exception):
    """A policy cannot decide in this link. The text says why, as a clause."""


class NothingToDecide(Unsupported):
    pass


class Options:
    """Follows `createConfig` in lld/ELF/LTO.cpp. Raises `Unsupported`."""

    def __init__(self, words: Sequence[str]) -> None:
        self.jobs = len(os.sched_getaffinity(0))
        # Whether the driver was given -flto=thin. Only the inputs can tell for sure.
        self.thin = False
        # Whether the outputs stay the same if clang compiles the modules in place of lld.
        self.distributable = True
        # Whether full LTO generates code on several threads, which would share the channel.
        self.has_partitions = False
        # Options of LLVM's that clang may not know.
        self.passed_on: list[str] = []
        # The archives whose symbols the output does not export.
        self.excluded: set[str] = set()
        self._target: list[str] = []
        self._level = 2
        self._shared = self._pie = False
        settings = dict.fromkeys(("threads", "thinlto-jobs", "jobs"), "")
        for option, value in _options(words):
            name = option.removeprefix("lto-") if option.startswith(_ABOUT_LTO) else option
            if option.startswith(_ABOUT_LTO):
                self.distributable &= name in _DISTRIBUTABLE
                if name in _WITHOUT_INLINING:
                    raise NothingToDecide(f"it has the option {option}")
                if name in ("O1", "O2", "O3"):
                    self._level = int(name[1])
                self.thin |= name == "thinlto"
                self.has_partitions |= name == "partitions" and value != "1"
            if name in _REFUSED:
                raise Unsupported(f"it has the option {option}")
            if name in _NAMING_OBJECTS or name.startswith(("T", "print-", "why-")):
                self.distributable = False
            elif name == "mllvm":
                self._read_llvm_option(value)
            elif name == "exclude-libs":
                self.excluded.update(value.replace(":", ",").split(","))
            elif name in settings:
                settings[name] = value
            self._shared |= name in ("shared", "Bshareable")
            self._pie = _POSITION_INDEPENDENT.get(name, self._pie)
        for value in filter(str.isdigit, settings.values()):
            self.jobs = int(value) or self.jobs

    def pipeline(self, type_tests: bool) -> str:
        """For full LTO: clang's ordinary passes, whose inliner opens the channel.

        Only lld's own passes resolve type tests, so a module with any goes through those first.
        """
        return f"lto<O{self._level}>," * type_tests + f"default<O{self._level}>"

    def cc1(self) -> list[str]:
        """What follows `clang -cc1 -triple T`. Functions carry -Oz and their CPU as attributes."""
        flags = ["-emit-obj", f"-O{self._level}", "-discard-value-names", "-disable-free"]
        flags += ["-mrelocation-model", "pic" if self._shared or self._pie else "static"]
        flags += [f"-f{name}" for name in _ALWAYS]
        # lld lacks this pass, which would shift the numbers of all others.
        flags += ["-fexperimental-assignment-tracking=disabled"]
        flags += ["-funroll-loops", *["-vectorize-loops", "-vectorize-slp"] * (self._level > 1)]
        return [*flags, *self._target, *(w for each in self.passed_on for w in ("-mllvm", each))]

    def _read_llvm_option(self, option: str) -> None:
        name, value = option_name(option), option.partition("=")[2]
        if name in _CC1_SWITCHES:
            self._target += [_CC1_SWITCHES[name]] * (value not in ("0", "false"))
        elif name in _CC1_OPTIONS:
            self._target += [word.format(value) for word in _CC1_OPTIONS[name].split()]
        elif name == "mattr":
            self._target += [w for each in value.split(",") for w in ("-target-feature", each)]
        elif name == "enable-ml-inliner":
            raise Unsupported(f"it already has {option}")
        elif name not in _ALWAYS:
            self.passed_on.append(option)


def _options(words: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Each option's name and value. Those for the gold plug-in come as `lto-NAME`."""
    rest = iter(words)
    for word in rest:
        name, value = option_name(word), word.partition("=")[2]
        if name in _SEPARATE_VALUE and "=" not in word:
            value = next(rest, "")
        if name != "plugin-opt":
            yield name, value
        elif value.startswith(("-", "mcpu=")):
            yield "mllvm", f"-{value.lstrip('-')}"
        else:
            yield f"lto-{value.partition('=')[0].removeprefix('lto-')}", value.partition("=")[2]
