"""The LLVM options that a policy may set. The launcher refuses all others.

Each one turns off an optional transformation, or moves a threshold or heuristic of one that is on
anyway. None touches the ABI, floating point, hardening, unwinding or tail calls.
"""

from _collections_abc import Container, Iterable

# Orders a function's blocks for the fewest jumps, and not by how likely they are. Since LLVM 20.
FEWEST_JUMPS = "-apply-ext-tsp-for-size"
# Those that paid most often come first.
OPTIONS = (
    FEWEST_JUMPS,
    "-regalloc-csr-first-time-cost=100",
    "-sink-common-insts",
    "-enable-pre=0",
    "-enable-load-pre=0",
    "-aggressive-machine-cse",
    "-machine-sink-split=0",
    "-disable-lftr",
    "-pre-RA-sched=list-ilp",
    "-pre-RA-sched=list-burr",
    "-bonus-inst-threshold=0",
    "-disable-phi-elim-edge-splitting",
    "-regalloc-eviction-max-interference-cutoff=2",
    "-disable-machine-licm",
    "-enable-gvn-memdep=0",
    "-disable-lsr",
    "-enable-shrink-wrap=0",
    "-enable-shrink-wrap-region-split=0",
    "-enable-load-in-loop-pre=0",
    "-pre-RA-sched=source",
    "-disable-x86-lea-opt",
    "-optsize-jump-table-density=120",
    "-min-jump-table-entries=12",
    "-hoist-common-insts",
    "-phi-node-folding-threshold=0",
    "-phi-node-folding-threshold=6",
    "-jump-threading-threshold=0",
    "-tail-merge-size=2",
    "-tail-merge-size=1",
    "-tail-dup-size=0",
    "-split-spill-mode=size",
    "-replexitval=never",
    "-instcombine-code-sinking=0",
    "-disable-licm-promotion",
    "-jump-is-expensive",
    "-join-splitedges",
    "-join-globalcopies=0",
    "-twoaddr-reschedule=0",
    "-speculate-one-expensive-inst=0",
    "-enable-local-reassign",
    "-misched-prera-direction=topdown",
    "-regalloc-csr-first-time-cost=10000",
    "-disable-complex-addr-modes",
)


def name_of(option: str) -> str:
    return option.partition("=")[0]


def among(options: Iterable[str], known: Container[str]) -> list[str]:
    """Those whose names are `known`."""
    return [option for option in options if name_of(option) in known]
