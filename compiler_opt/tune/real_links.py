"""Judges a policy for an LTO build by the real links, run as the user's build will run them."""

import collections
import dataclasses
import operator
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from compiler_opt.build import guard
from compiler_opt.build.linker import Linker
from compiler_opt.corpus.corpus import Program, own_level
from compiler_opt.link import checks, sizes
from compiler_opt.link.checks import Inspection
from compiler_opt.policy import exclusions
from compiler_opt.policy.directory import PolicyDirectory
from compiler_opt.process.cancellation import ProcessFailed
from compiler_opt.tune.stage import Stage

# Rows of llvm-nm. A weak function may be any module's copy, so it is no one file's code.
_OWN_FUNCTION = re.compile(r"^[-0-9a-f]+ [tT] (.+)$", re.MULTILINE)
_SIZED_FUNCTION = re.compile(r"^\w+ (\w+) [tTwW] (.+?)(?:(?:\.llvm)?\.\d+)?$", re.MULTILINE)


@dataclasses.dataclass(frozen=True)
class _Linked:
    size: int
    inspection: Inspection
    # The sizes of the functions that must stay as they are, by symbol.
    untouchable: Mapping[str, list[int]]


class RealLinks:
    def __init__(
        self,
        linker: Linker,
        programs: Sequence[Program],
        objects: Mapping[str, bytes],
        stage: Stage,
    ) -> None:
        """Links the plain build's `objects`. Raises `ProcessFailed`."""
        self._linker = linker
        self._programs = programs
        self._scope = stage.scope
        self._stack_growth = stage.max_stack_growth
        self._excluded = self._functions_of_excluded_files(objects)
        self._plain = [self._link(program, objects, None) for program in programs]

    @property
    def plain_sizes(self) -> list[int]:
        return [each.size for each in self._plain]

    @property
    def inspections(self) -> list[Inspection]:
        return [each.inspection for each in self._plain]

    def judge(
        self, objects: Mapping[str, bytes], policy: PolicyDirectory | None
    ) -> list[int] | str:
        """Each program's size with `policy` inside the links, or a clause on why it is unfit."""
        try:
            linked = [self._link(program, objects, policy) for program in self._programs]
        except ProcessFailed as failure:
            return f"the link fails ({' '.join(str(failure).splitlines()[1:2])})"
        for plain, ours in zip(self._plain, linked, strict=True):
            if found := checks.violations(plain.inspection, ours.inspection, self._stack_growth):
                return found[0].text
            for symbol, before in plain.untouchable.items():
                if ours.untouchable.get(symbol) != before:
                    return f"{symbol}, which is to stay as it is, changes in the link"
        found_sizes = [each.size for each in linked]
        is_within = all(map(operator.le, found_sizes, self.plain_sizes))
        return found_sizes if is_within else "the real link gets larger"

    def _link(
        self, program: Program, objects: Mapping[str, bytes], policy: PolicyDirectory | None
    ) -> _Linked:
        linker = self._linker
        with linker.images(program, objects, policy) as images:
            size = sum(
                each.total for each in sizes.measure(linker.manager, linker.toolchain, images)
            )
            found = collections.defaultdict(list)
            if self._excluded or self._scope.exclude_functions:
                table = self._symbols(["--print-size", "--size-sort", *images])
                for function_size, symbol in _SIZED_FUNCTION.findall(table):
                    found[symbol].append(int(function_size, 16))
            named = exclusions.matching_functions(self._scope.exclude_functions, list(found))
            wanted = self._excluded.intersection(found).union(symbol for symbol, _ in named)
            inspection = guard.inspect(linker, program, images, {})
        return _Linked(size, inspection, {symbol: found[symbol] for symbol in wanted})

    def _functions_of_excluded_files(self, objects: Mapping[str, bytes]) -> set[str]:
        """LTO can inline changed code into a file that the policy itself leaves alone."""
        modules = [module for program in self._programs for module in program.modules]
        excluded = {
            module.name
            for module in modules
            if self._scope.excludes(module.source)
            or self._scope.other_level(own_level(module.arguments()) or "")
        }
        functions: dict[bool, set[str]] = {False: set(), True: set()}
        with self._linker.manager.scratch_folder() as folder:
            for module in modules if excluded else ():
                (folder / "object").write_bytes(objects[module.name])
                table = self._symbols([folder / "object"])
                functions[module.name in excluded].update(_OWN_FUNCTION.findall(table))
        # The image does not tell static namesakes apart.
        return functions[True] - functions[False]

    def _symbols(self, arguments: Sequence[str | Path]) -> str:
        nm = self._linker.toolchain.llvm_nm
        return os.fsdecode(self._linker.manager.run([nm, "--defined-only", *arguments]))
