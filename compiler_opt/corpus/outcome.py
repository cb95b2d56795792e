"""What became of each object of a build, and the summary that counts it."""

import dataclasses
import enum
from collections.abc import Callable, Sequence

OnProgress = Callable[[int, int], None]
"""Called with the number of objects done and their total."""


class ExtractOutcome(enum.Enum):
    """Each value is the words that follow a count in the summary, and the user's next step."""

    EMBEDDED = "had embedded bitcode", ""
    RECOMPILED = "went through clang's front end again", ""
    COPIED = "copied", ""
    REPEATED = "repeated another entry", ""
    NO_TIME = "were left out for lack of time", "A larger --time_budget takes more."
    FILTERED = "did not match --cmd_filter", "It is searched for in each cc1 argument by itself."
    ASSEMBLY = "written in assembly", ""
    NOT_A_COMPILE = "did not compile a source to an object", ""
    GCC = "compiled by gcc", "Configure the build with CC=clang CXX=clang++."
    NOT_CLANG = "not compiled by clang", "Configure the build with CC=clang CXX=clang++."
    NO_COMPILER = "named a compiler that does not run", "Install it, or configure the build again."
    NO_DIRECTORY = "named a directory that is gone", "Configure the build again where it is now."
    COMPILE_FAILED = "failed to compile", "Build the project first, so that generated files exist."
    BAD_ENTRY = "could not be understood", "Have the build system write the file again."
    MISSING = "not found", "Build the project first, and check --obj_base_dir."
    UNREADABLE = "could not be read as an object", ""
    NOT_EMBEDDED = (
        "had no embedded bitcode",
        "Build with -Xclang -fembed-bitcode=all and no -flto, or give a compile_commands.json.",
    )
    NOT_BITCODE = "not LLVM bitcode", "Make the files with clang -c -emit-llvm."
    NO_INDEX = "had no ThinLTO index", "Check --thinlto_build, --obj_base_dir and the link flags."

    def __init__(self, words: str, advice: str) -> None:
        self.words = words
        self.advice = advice

    @property
    def gave_module(self) -> bool:
        return self in (ExtractOutcome.EMBEDDED, ExtractOutcome.RECOMPILED, ExtractOutcome.COPIED)


class NoModule(Exception):
    """Raised for an object that gives no module. The other objects are still extracted."""

    def __init__(self, outcome: ExtractOutcome, cause: str = "") -> None:
        super().__init__(outcome, cause)
        self.outcome = outcome
        self.cause = cause


@dataclasses.dataclass(frozen=True)
class ExtractResult:
    subject: str
    """The source or object, as the user's input spells it."""
    outcome: ExtractOutcome
    cause: str = ""
    module: str | None = None
    """The name in the corpus, if the outcome gave a module."""


def tally(results: Sequence[ExtractResult]) -> str:
    modules = sum(result.outcome.gave_module for result in results)
    return f"{modules} of {len(results)} entries gave a module"


def summarize(results: Sequence[ExtractResult]) -> str:
    """An indented line for each outcome that occurred, with the first example of each failure."""
    lines = []
    for outcome in ExtractOutcome:
        alike = [result for result in results if result.outcome is outcome]
        if not alike:
            continue
        example = "" if outcome.gave_module else f" (first: {alike[0].subject})"
        lines.append(f"  {len(alike)} {outcome.words}{example}. {outcome.advice}".rstrip())
        lines += [f"    {line}" for line in alike[0].cause.splitlines()[:8]]
    return "\n".join(lines)
