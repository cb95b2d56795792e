"""Translates what lld is told about LTO into flags for clang, which runs the back ends for it."""

import os
import re
from collections.abc import Iterator, Sequence

from compiler_opt.link.bitcode_inputs import option_name

# These change the pipeline or the outputs in ways that clang's flags do not repeat.
_REFUSED = re.compile(
    r"(lto-)?(newpm-passes|aa-pipeline|sample-profile|cs-profile-.*|basic-block-.*|CGO\d|emit-.*)"
    r"|opt-remarks-filename|load-pass-plugin|fat-lto-objects|lto|unified-lto"
    r"|thinlto-(distributor|single-module|index-only|emit-.*)|r|i|relocatable"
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


class Options:
    """Follows `createConfig` in lld/ELF/LTO.cpp. Raises `Unsupported`."""

    def __init__(self, words: Sequence[str]) -> None:
        self.jobs = len(os.sched_getaffinity(0))
        # Options of LLVM's that clang may not know.
        self.passed_on: list[str] = []
        self.dwo_folder = ""
        # The archives whose symbols the output does not export.
        self.excluded: set[str] = set()
        self._target: list[str] = []
        self._level = 2
        self._shared = self._pie = False
        settings = dict.fromkeys(("threads", "thinlto-jobs", "jobs"), "")
        for name, value in _options(words):
            if _REFUSED.fullmatch(name):
                raise Unsupported(f"it has the option {name}")
            if name == "mllvm":
                self._read_llvm_option(value)
            elif level := re.fullmatch(r"lto-O(\d)", name):
                self._level = int(level[1])
            elif name == "exclude-libs":
                self.excluded.update(re.split("[,:]", value))
            elif name == "dwo_dir":
                self.dwo_folder = value
            elif name in settings:
                settings[name] = value
            self._shared |= name in ("shared", "Bshareable")
            self._pie = _POSITION_INDEPENDENT.get(name, self._pie)
        if self._level == 0:
            raise Unsupported("it inlines nothing at -O0")
        for value in filter(str.isdigit, settings.values()):
            self.jobs = int(value) or self.jobs

    def cc1(self, triple: str) -> list[str]:
        """Functions carry -Oz and their CPU features as attributes."""
        flags = ["-cc1", "-triple", triple, "-emit-obj", f"-O{self._level}", "-discard-value-names"]
        flags += ["-mrelocation-model", "pic" if self._shared or self._pie else "static"]
        flags += [f"-f{name}" for name in _ALWAYS]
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
    """Each option's name and value. Those for the gold plug-in come as their lld equivalents."""
    rest = iter(words)
    for word in rest:
        name, value = option_name(word), word.partition("=")[2]
        if name in _SEPARATE_VALUE and "=" not in word:
            value = next(rest, "")
        if name != "plugin-opt":
            yield name, value
        elif value.startswith(("-", "mcpu=")):
            yield "mllvm", f"-{value.lstrip('-')}"
        elif re.fullmatch(r"O\d", value):
            yield f"lto-{value}", ""
        else:
            yield value.partition("=")[0], value.partition("=")[2]
