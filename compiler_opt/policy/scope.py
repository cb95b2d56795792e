"""Where a policy may act: what it was made for, and the code that must stay as it is."""

from _collections_abc import Iterable

from compiler_opt.clang import targets
from compiler_opt.clang.driver_command import language_of
from compiler_opt.clang.ir_dump import FOR_SPEED, ModuleInfo
from compiler_opt.policy import exclusions

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

SIZE_LEVELS = ("-Os", "-Oz")
# How each clause starts that tells a build from the one that the policy is for.
MADE_FOR = "the policy was made for"
# On the validation packages, any value from 4 to 8 gives the same gain.
_INLINE_PER_EXPORTED = 4


class Scope:
    """Attributes:
    levels, targets: the -O flags and the triples that the policy is for. Empty means any.
    clang: the version that it was made with, or "".
    languages: those that it was trained on, as `-x` spells them. Empty means any.
    c_files: the file names of the C sources that it was trained on. Empty means any. What a
        network learns on one C project mostly makes another larger.
    thinlto_back_ends: whether it was made on the modules inside a ThinLTO link.
    exclude_files, exclude_functions: the user's globs and regexes.
    with_lto: whether it was made for an LTO build.
    is_general: whether it was made on other programs, and so never checked on this one.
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
        is_general: bool = False,
        folder: str = "",
        languages: Iterable[str] = (),
        c_files: Iterable[str] = (),
    ) -> None:
        self.levels = tuple(sorted(set(levels)))
        self.targets = tuple(sorted(set(targets)))
        self.clang = clang
        self.thinlto_back_ends = thinlto_back_ends
        self.exclude_files = tuple(exclude_files)
        self.exclude_functions = tuple(exclude_functions)
        self.with_lto = with_lto
        self.is_general = is_general
        self.folder = folder
        self.languages = tuple(sorted(set(languages)))
        self.c_files = tuple(sorted(set(c_files)))

    def replace(self, **fields: "Any") -> "Scope":
        return Scope(**vars(self) | fields)

    def excludes(self, source: str) -> bool:
        return any(
            exclusions.matches_file(glob, source, self.folder) for glob in self.exclude_files
        )

    def trained_on(self, sources: Iterable[str]) -> "Scope":
        """Limited to code like that of `sources`, if their names all tell a language."""
        languages = {source: language_of(source) for source in sources}
        if not all(languages.values()):
            return self
        names = (source.rpartition("/")[2] for source, each in languages.items() if each == "c")
        return self.replace(languages=languages.values(), c_files=names)

    def is_untried_on(self, source: str) -> bool:
        if not (language := language_of(source)) or not self.languages:
            return False
        is_other_c = language == "c" and source.rpartition("/")[2] not in self.c_files
        return language not in self.languages or (is_other_c and bool(self.c_files))

    def other_level(self, level: str) -> str:
        """A clause if the policy is not for this -O flag, else ""."""
        if not self.levels or level in self.levels:
            return ""
        return f"{MADE_FOR} {' and '.join(self.levels)}, not {level}"

    def other_link(self, for_lto: bool) -> str:
        """A clause if the policy is not for that kind of link, on any target, else ""."""
        return f"{MADE_FOR} builds without LTO" if for_lto and self.is_general else ""

    def mismatch(self, module: ModuleInfo, level: str | None, for_lto: bool = False) -> str:
        """A clause if the policy was not made for the module, else "".

        `level` is that of its command. In a link, only the module itself tells.
        `for_lto` says that the module will be optimized again in a link.
        """
        known = map(targets.without_vendor, self.targets)
        if self.targets and targets.without_vendor(module.target) not in known:
            return f"{MADE_FOR} {' and '.join(self.targets)}, not {module.target}"
        if self.is_general and module.is_freestanding:
            # Such code has a stack of fixed size, which only a check of its link can protect.
            return f"{MADE_FOR} code without -ffreestanding or -fno-builtin"
        if other := self.other_link(for_lto):
            return other
        if for_lto and not self.with_lto and targets.is_bare_metal(module.target):
            # The link would inline changed functions into other files' code, such as that in RAM.
            return "the policy was never checked in an LTO link of firmware"
        if level is None and module.level == FOR_SPEED and set(self.levels) - set(SIZE_LEVELS):
            return ""
        return self.other_level(level or module.level) if level or module.level else ""

    def prefers_heuristic(self, module: ModuleInfo) -> bool:
        """Whether the heuristic is to take the model's place, because of what the module holds.

        A general network gains by inlining functions that then vanish. Clang does not tell it
        whether a callee is exported, and so stays. In C-like C++ most are, and there it loses.
        """
        is_mostly_inline = module.inline_count > _INLINE_PER_EXPORTED * module.exported_count
        return self.is_general and not is_mostly_inline

    def protection(self, module: ModuleInfo, asks_in_hot_code: bool) -> str:
        """A clause if the module has a function that must keep the heuristic's decisions, else "".

        The channel does not say which function a question is about, so the whole module stays.
        """
        if module.placed:
            return f"{module.placed[0]} has a section of its own"
        for _, name in exclusions.matching_functions(self.exclude_functions, module.functions):
            return f"{name} matches --exclude_functions"
        return "it has a profile" if module.has_profile and asks_in_hot_code else ""
