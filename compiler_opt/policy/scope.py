"""Where a policy may act: what it was made for, and the code that must stay as it is."""

from _collections_abc import Iterable

from compiler_opt.clang import targets
from compiler_opt.clang.ir_dump import FOR_SPEED, ModuleInfo
from compiler_opt.policy import exclusions

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

SIZE_LEVELS = ("-Os", "-Oz")


class Scope:
    """Attributes:
    levels, targets: the -O flags and the triples that the policy is for. Empty means any.
    clang: the version that it was made with, or "".
    thinlto_back_ends: whether it was made on the modules inside a ThinLTO link.
    exclude_files, exclude_functions: the user's globs and regexes.
    with_lto: whether it was made for an LTO build.
    folder: the policy directory's absolute path.
    """

    def __init__(
        self,
        levels: Iterable[str] = (),
        targets: Iterable[str] = (),
        clang: str = "",
        thinlto_back_ends: bool = False,
        exclude_files: Iterable[str] = (),
        exclude_functions: Iterable[str] = (),
        with_lto: bool = False,
        folder: str = "",
    ) -> None:
        self.levels = tuple(sorted(set(levels)))
        self.targets = tuple(sorted(set(targets)))
        self.clang = clang
        self.thinlto_back_ends = thinlto_back_ends
        self.exclude_files = tuple(exclude_files)
        self.exclude_functions = tuple(exclude_functions)
        self.with_lto = with_lto
        self.folder = folder

    def replace(self, **fields: "Any") -> "Scope":
        return Scope(**vars(self) | fields)

    def excludes(self, source: str) -> bool:
        return any(
            exclusions.matches_file(glob, source, self.folder) for glob in self.exclude_files
        )

    def other_level(self, level: str) -> str:
        """A clause if the policy is not for this -O flag, else ""."""
        if not self.levels or level in self.levels:
            return ""
        return f"the policy was made for {' and '.join(self.levels)}, not {level}"

    def mismatch(self, module: ModuleInfo, level: str | None, for_lto: bool = False) -> str:
        """A clause if the policy was not made for the module, else "".

        `level` is that of its command. In a link, only the module itself tells.
        `for_lto` says that the module will be optimized again in a link.
        """
        known = map(targets.without_vendor, self.targets)
        if self.targets and targets.without_vendor(module.target) not in known:
            return f"the policy was made for {' and '.join(self.targets)}, not {module.target}"
        if for_lto and not self.with_lto and targets.is_bare_metal(module.target):
            # The link would inline changed functions into other files' code, such as that in RAM.
            return "the policy was never checked in an LTO link of firmware"
        if level is None and module.level == FOR_SPEED and set(self.levels) - set(SIZE_LEVELS):
            return ""
        return self.other_level(level or module.level) if level or module.level else ""

    def protection(self, module: ModuleInfo, asks_in_hot_code: bool) -> str:
        """A clause if the module has a function that must keep the heuristic's decisions, else "".

        The channel does not say which function a question is about, so the whole module stays.
        """
        if module.placed:
            return f"{module.placed[0]} has a section of its own"
        for _, name in exclusions.matching_functions(self.exclude_functions, module.functions):
            return f"{name} matches --exclude_functions"
        return "it has a profile" if module.has_profile and asks_in_hot_code else ""
