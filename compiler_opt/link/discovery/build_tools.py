"""Finds the programs that a build makes for its own use."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from compiler_opt.clang.build_object import BuildObject, real_path
from compiler_opt.link.discovery.build_files import (
    read_text,
)
from compiler_opt.link.discovery.steps import BuildStep
from compiler_opt.link.spec import LinkSpec

_INCLUDED = (".h", ".hh", ".hpp", ".hxx", ".inc", ".inl", ".def", ".S", ".s", ".ld", ".lds")


def find(
    specs: Sequence[LinkSpec],
    steps: Sequence[BuildStep],
    modules: Mapping[str, BuildObject],
    top: Path,
) -> set[str]:
    """The targets that generate a source or header, or that a cross build makes for the host."""
    sources = {item.real_source.name for item in modules.values()}
    used = set()
    for step in steps:
        if step.output.endswith(_INCLUDED) or Path(step.output).name in sources:
            for command in step.commands:
                words = [command.compiler, *command.arguments]
                used |= {real_path(command.directory, word) for word in words}
    tools = {s.target for s in specs if _as_run(top / s.target) in used}
    cross = {s.target for s in specs if any(_is_cross(modules[name]) for name in s.modules)}
    return tools | {s.target for s in specs if cross and s.target not in cross}


def not_installed(specs: Sequence[LinkSpec], top: Path) -> set[str]:
    """The targets that Automake's makefiles list as `noinst_PROGRAMS` or `check_PROGRAMS`."""
    programs = set()
    for folder in {Path(spec.directory) for spec in specs}:
        text = read_text(folder / "Makefile").replace("\\\n", " ")
        values = dict(re.findall(r"^(\w+) = (.*)", text, re.MULTILINE))
        names = f"{values.get('noinst_PROGRAMS', '')} {values.get('check_PROGRAMS', '')}"
        # Automake moves those under a condition into variables of its own.
        names += " ".join(["", *(values.get(each, "") for each in re.findall(r"am__\w+", names))])
        programs |= {folder / name for name in names.replace("$(EXEEXT)", "").split()}
    return {spec.target for spec in specs if _as_run(top / spec.target) in programs}


def _as_run(program: Path) -> Path:
    """libtool keeps a program in `.libs`, and a script that runs it in its place."""
    return program.parents[1] / program.name if program.parent.name == ".libs" else program


def _is_cross(item: BuildObject) -> bool:
    flags = item.command.flags if item.command else []
    pairs = zip(["", *flags], flags, strict=False)
    targets = [f.removeprefix("--target=") for b, f in pairs if b == "-target" or "--target=" in f]
    return bool(targets) and not re.match(rf"{os.uname().machine}-.*linux", targets[-1])
