"""Skips passes in single functions, through LLVM's `-opt-bisect`.

LLVM numbers each run of a pass on a function, and can leave out runs by number. The numbers shift
with any edit, flag or inlining decision. So a compile starts from a guess and lists what it ran,
and its object counts only if that listing gives the same numbers again.

The launcher imports this, so it stays clear of slow imports.
"""

from _collections_abc import Mapping, Sequence

# LLVM lets a function go without any of these, as it does at -O0. Not here are the passes that
# make tail calls (tailcallelim, codegenprepare), and those that save stack (sroa, stack-coloring).
# "simplifycfg#3" is only the third run of that pass. No function can do without all of them.
IN_MIDDLE_END = (
    *("licm", "gvn", "early-cse", "jump-threading", "indvars"),
    *(f"{name}#{run}" for run in range(1, 9) for name in ("simplifycfg", "instcombine")),
    *("correlated-propagation", "reassociate", "loop-rotate", "mldst-motion", "memcpyopt", "dse"),
    *("constraint-elimination", "aggressive-instcombine", "slp-vectorizer", "loop-unroll-full"),
    *("loop-idiom", "bdce", "sccp", "early-cse#1", "early-cse#2", "jump-threading#1"),
    *("jump-threading#2", "div-rem-pairs", "vector-combine", "simple-loop-unswitch"),
    *("loop-simplifycfg", "correlated-propagation#1"),
)
IN_BACK_END = (
    *("block-placement", "early-machinelicm", "shrink-wrap", "Loop Strength Reduction"),
    *("machine-sink", "machine-cse", "consthoist", "machine-scheduler", "early-tailduplication"),
    *("tailduplication", "postra-machine-sink", "peephole-opt", "branch-folder", "machine-cp"),
    *("early-ifcvt", "type-promotion", "post-RA-sched", "postmisched", "expand-memcmp"),
    *("x86-cmov-conversion", "x86-optimize-leas", "x86-cf-opt", "x86-avoid-sfb", "lrshrink"),
    *("x86-fixup-bw-insts", "x86-fixup-leas", "break-false-deps", "twoaddressinstruction"),
    *("machinelicm", "x86-execution-domain-fix", "mergeicmps", "opt-phis", "machine-latecleanup"),
    *("if-converter", "arm-prera-ldst-opt"),
)
SKIPS = (*IN_MIDDLE_END, *IN_BACK_END)
OPTION = "-opt-bisect"
# The start of the names of passes that only some targets have, and of those targets' triples.
_OWN_PASSES = {"x86-": ("x86", "i386", "i486", "i586", "i686"), "arm-": ("arm", "thumb")}

# By function and pass: the numbers of its runs.
Listing = dict[str, dict[str, list[int]]]
# By function: passes from those lists.
Skips = Mapping[str, Sequence[str]]

_SKIPPABLE = frozenset(each.partition("#")[0] for each in SKIPS)
_PREFIX = "BISECT: "
# The back end names a pass's target in its own way. A listing has its first number as this entry.
_BACK_END_TARGETS, _FIRST_IN_BACK_END = ("function (", "module ("), "\0"
_LAST_NUMBER = 2**31 - 1


def in_back_end(triple: str) -> list[str]:
    others = tuple(start for start, own in _OWN_PASSES.items() if not triple.startswith(own))
    return [name for name in IN_BACK_END if not name.startswith(others)]


def function_key(symbol: str) -> str:
    """Without the hash that ThinLTO adds to a static function, which any edit changes."""
    return symbol.removeprefix("\1").partition(".llvm.")[0]


def options(numbers: Sequence[int], listed: bool) -> list[str]:
    """LLVM options that skip the runs with these ascending numbers."""
    gaps = zip((0, *numbers), (*numbers, _LAST_NUMBER), strict=True)
    running = [(low + 1, high - 1) for low, high in gaps if high > low + 1]
    intervals = ",".join(f"{low}-{high}" if low < high else str(low) for low, high in running)
    return [f"{OPTION}={intervals}", *[f"{OPTION}-verbose=0"] * (not listed)]


def split_listing(printed: bytes) -> tuple[Listing, bytes]:
    """The listing in what a compile wrote to standard error, and all the rest.

    It is empty if the command ran LLVM twice with these options. Each run counts from one, so a
    number would skip a pass in both.
    """
    listing: Listing = {}
    rest = []
    by_target: dict[str, dict[str, list[int]]] = {}
    # The back end does not say in which function a loop is. The next pass does.
    on_loops: list[tuple[str, int]] = []
    for line in printed.decode(errors="surrogateescape").split("\n"):
        if not line.startswith(_PREFIX):
            rest.append(line)
            continue
        head, _, target = line.partition(" on ")
        number, _, name = head.partition(") ")
        if _FIRST_IN_BACK_END not in listing and (
            target == "loop" or target.startswith(_BACK_END_TARGETS)
        ):
            listing[_FIRST_IN_BACK_END] = {name: [int(number.partition("(")[2])]}
        if target == "loop":
            if name in _SKIPPABLE:
                on_loops.append((name, int(number.partition("(")[2])))
        elif name in _SKIPPABLE or on_loops:
            if (runs := by_target.get(target)) is None:
                runs = by_target[target] = listing.setdefault(_function_in(target), {})
            while on_loops:
                earlier, its_number = on_loops.pop(0)
                runs.setdefault(earlier, []).append(its_number)
            if name in _SKIPPABLE:
                runs.setdefault(name, []).append(int(number.partition("(")[2]))
    if printed.count(b"running pass (1) ") > 1:
        listing = {}
    return listing, "\n".join(rest).encode(errors="surrogateescape")


def _function_in(target: str) -> str:
    if target.startswith("function ("):
        return function_key(target.removeprefix("function (")[:-1])
    return function_key(target.rpartition(" in function ")[2])


def in_back_end_alone(numbers: Sequence[int], listing: Listing) -> list[int]:
    """The same runs, as a compile numbers them that starts from optimized bitcode."""
    firsts = listing.get(_FIRST_IN_BACK_END, {}).values()
    return [number - first + 1 for [first] in firsts for number in numbers if number >= first]


def numbers_of(skips: Skips, listing: Listing) -> tuple[int, ...]:
    numbers: set[int] = set()
    for function in skips.keys() & listing.keys():
        for skip in skips[function]:
            name, _, run = skip.partition("#")
            runs = listing[function].get(name, [])
            numbers.update(runs[int(run) - 1 : int(run)] if run else runs)
    return tuple(sorted(numbers))
